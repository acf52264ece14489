package qemu

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"amberlab/vmm"
	"amberlab/vmm/sparse"
)

// The parts of QEMU's migration format that precede the devices. QEMU keeps the
// format stable, so that VMs can move between its versions.
const (
	streamMagic = "QEVM\x00\x00\x00\x03"

	sectionStart  = 0x01
	sectionPart   = 0x02
	sectionEnd    = 0x03
	sectionConfig = 0x07
	sectionNotice = 0x08
	sectionFooter = 0x7e

	ramFill      = 0x02
	ramSizes     = 0x04
	ramPage      = 0x08
	ramEnd       = 0x10
	ramSameBlock = 0x20
	ramFlags     = sparse.PageSize - 1
)

// splitStream writes the guest's RAM out of a migration stream into memory, and
// all else to state.
//
// What is left is itself a valid stream. Loaded into a QEMU that maps the
// memory file, it restores the machine without touching a page, which is what
// makes a restore copy-on-write. QEMU can leave RAM out by itself only if the
// mapping is shared, and a restored machine's is not.
func splitStream(stream io.Reader, memory *ramWriter, state io.Writer) error {
	s := &splitter{in: bufio.NewReaderSize(stream, 256<<10), memory: memory}
	if string(s.keep(len(streamMagic))) != streamMagic {
		s.fail("it does not start as one")
	}
	for more := true; more && s.err == nil; {
		more = s.section()
	}
	if s.err == nil {
		s.err = memory.flush()
	}
	if s.err != nil {
		return fmt.Errorf("read QEMU's migration stream: %w", s.err)
	}
	devices, err := io.ReadAll(io.LimitReader(s.in, vmm.MaxState))
	if err != nil {
		return err
	}
	if len(s.state)+len(devices) >= vmm.MaxState {
		return errors.New("read QEMU's migration stream: it is too large")
	}
	_, err = state.Write(append(s.state, devices...))
	return err
}

// splitter reads zeros after its first error, so that it need be checked only
// in loops.
type splitter struct {
	in    *bufio.Reader
	err   error
	state []byte
	block string // the block of the last page
	ended bool   // the last of the memory has been read

	memory *ramWriter
}

func (s *splitter) fail(why string) {
	if s.err == nil {
		s.err = errors.New(why)
	}
}

// take returns the next n bytes, which hold until the next call and must not be changed.
func (s *splitter) take(n int) []byte {
	if n > sparse.PageSize || len(s.state) > vmm.MaxState {
		s.fail("it is too large")
		n = min(n, sparse.PageSize)
	}
	if s.err != nil {
		return sparse.Zeros()[:n]
	}
	next, err := s.in.Peek(n)
	if s.err = err; err != nil {
		return sparse.Zeros()[:n]
	}
	_, _ = s.in.Discard(n) // they are in the buffer
	return next
}

// keep is take for bytes that belong in the state.
func (s *splitter) keep(n int) []byte {
	b := s.take(n)
	s.state = append(s.state, b...)
	return b
}

// section handles one section, or reports false at the first device.
func (s *splitter) section() bool {
	next, err := s.in.Peek(1)
	if err != nil {
		s.err = io.ErrUnexpectedEOF
		return false
	}
	switch next[0] {
	case sectionConfig:
		s.keep(int(binary.BigEndian.Uint32(s.keep(5)[1:])))
	case sectionNotice:
		// From version 10, QEMU announces the switchover before the last of the memory.
		s.keep(int(binary.BigEndian.Uint16(s.keep(5)[3:])))
	case sectionFooter:
		s.keep(5)
	case sectionStart:
		if name := string(s.keep(int(s.keep(6)[5]))); name != "ram" {
			s.fail(fmt.Sprintf("it has an unknown section %q", name))
		}
		s.keep(8)
		s.records()
	case sectionPart, sectionEnd:
		s.ended = s.keep(5)[0] == sectionEnd
		s.records()
	default:
		if !s.ended {
			s.fail("its memory ends early")
		}
		return false
	}
	return true
}

func (s *splitter) records() {
	for s.err == nil {
		word := binary.BigEndian.Uint64(s.take(8))
		offset, flags := int64(word&^ramFlags), word&ramFlags
		switch flags &^ ramSameBlock {
		case ramEnd:
			s.state = binary.BigEndian.AppendUint64(s.state, word)
			return
		case ramSizes:
			s.state = binary.BigEndian.AppendUint64(s.state, word)
			for total := offset; total > 0 && s.err == nil; {
				s.keep(int(s.keep(1)[0]))
				total -= int64(binary.BigEndian.Uint64(s.keep(8)))
			}
		case ramFill:
			s.page(word, 1)
		case ramPage:
			s.page(word, sparse.PageSize)
		default:
			s.fail(fmt.Sprintf("it has a memory record of unknown kind %#x", flags))
		}
	}
}

// page handles a page of RAM or firmware: whole, or as one byte if it is zeros.
func (s *splitter) page(word uint64, length int) {
	if word&ramSameBlock == 0 {
		s.block = string(s.take(int(s.take(1)[0])))
	}
	if s.block != ramBlock {
		// The record that named this block may be one that was taken out.
		s.state = binary.BigEndian.AppendUint64(s.state, word&^ramSameBlock)
		s.state = append(append(s.state, byte(len(s.block))), s.block...)
		s.keep(length)
		return
	}
	offset, data := int64(word&^ramFlags), s.take(length)
	if !s.memory.holds(offset) || length == 1 && data[0] != 0 {
		s.fail("it has a page that cannot be the guest's")
	}
	if length == 1 {
		data = sparse.Zeros()
	}
	if s.err == nil {
		s.err = s.memory.put(offset, data)
	}
}
