package capture

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"os"

	"github.com/google/gopacket/layers"
	"github.com/google/gopacket/pcapgo"
)

var errFull = errors.New("the size limit is reached")

// The file has an interface for each direction. Addresses cannot tell them
// apart, since the guest forges those at will.
const (
	fromGuestID = iota
	toGuestID
)

// A block is its type, its length, its fields, its padded data and its length again.
const (
	packetBlock  = 6
	packetHeader = 28 // all that comes before the data
	blockTrailer = 4

	// batchSize is how much is gathered for one write, at most.
	batchSize = 256 << 10
)

// le is the byte order of pcapgo, which writes the file's header.
var le = binary.LittleEndian

// file is a pcapng file that always ends on a whole block.
type file struct {
	out       *os.File
	batch     []byte // whole blocks, until flush
	size, max int64
	err       error   // once set, nothing more is added, so the file has no holes
	blanks    []int64 // see writeKeys
}

func createFile(path, tap string, maxBytes int64) (*file, error) {
	var header bytes.Buffer
	link := pcapgo.NgInterface{Name: tap, Description: "from guest", LinkType: layers.LinkTypeEthernet, SnapLength: snapLen}
	section := pcapgo.NgWriterOptions{SectionInfo: pcapgo.NgSectionInfo{Application: "amberlab"}}
	encoder, err := pcapgo.NewNgWriterInterface(&header, link, section)
	if err != nil {
		return nil, err
	}
	link.Description = "to guest"
	if _, err := encoder.AddInterface(link); err != nil {
		return nil, err
	}
	if err := encoder.Flush(); err != nil {
		return nil, err
	}
	f := &file{max: maxBytes, batch: make([]byte, 0, batchSize+packetHeader+snapLen+blockTrailer)}
	if path == "" {
		f.max = math.MaxInt64
		f.out, err = os.OpenFile(os.DevNull, os.O_WRONLY, 0)
		return f, err
	}
	if f.out, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err != nil {
		return nil, err
	}
	if err := f.write(header.Bytes()); err != nil {
		return nil, errors.Join(fmt.Errorf("write the pcapng header: %w", err), f.out.Close(), os.Remove(path))
	}
	return f, nil
}

// room is where the next frame belongs, so that it is read into place. What is
// put there stays as it is until the next frame is read, even after a flush.
func (f *file) room() []byte {
	at := len(f.batch) + packetHeader
	return f.batch[at : at+snapLen]
}

// add takes into the batch a frame that lies in room.
func (f *file) add(fr frame) error {
	length := packetHeader + padded(len(fr.data)) + blockTrailer
	if err := f.admit(length); err != nil {
		return err
	}
	link, nanoseconds := uint32(toGuestID), fr.time.UnixNano()
	if fr.fromGuest {
		link = fromGuestID
	}
	for _, field := range [...]uint32{
		packetBlock, uint32(length), link, uint32(nanoseconds >> 32), uint32(nanoseconds), uint32(len(fr.data)), uint32(fr.length),
	} {
		f.batch = le.AppendUint32(f.batch, field)
	}
	f.batch = endBlock(f.batch[:len(f.batch)+len(fr.data)], length)
	return nil
}

func padded(n int) int { return (n + 3) &^ 3 }

func endBlock(b []byte, length int) []byte {
	for len(b)%4 != 0 {
		b = append(b, 0)
	}
	return le.AppendUint32(b, uint32(length))
}

func (f *file) admit(length int) error {
	if f.err == nil && f.size+int64(len(f.batch)+length) > f.max {
		f.err = errFull
	}
	return f.err
}

// due says that the batch must be flushed before the next call of room.
func (f *file) due() bool { return len(f.batch) >= batchSize }

// flush writes the batch. If that fails, it says how many frames are lost.
func (f *file) flush() (lost uint64, err error) {
	batch, start := f.batch, f.size
	if len(batch) == 0 {
		return 0, nil
	}
	f.batch = f.batch[:0]
	err = f.commit(batch)
	for rest := batch[f.size-start:]; len(rest) > 0; rest = rest[blockLen(rest):] {
		lost++
	}
	return lost, err
}

func blockLen(block []byte) int { return int(le.Uint32(block[4:])) }

// write appends whole blocks, past the batch, which must be empty.
func (f *file) write(blocks []byte) error {
	if err := f.admit(len(blocks)); err != nil {
		return err
	}
	return f.commit(blocks)
}

// commit hands blocks to the kernel, where they outlive a crash of ours.
func (f *file) commit(blocks []byte) error {
	n, err := f.out.Write(blocks)
	if err == nil {
		f.size += int64(n)
		return nil
	}
	// tshark reports half a block as a damaged file.
	for whole := 0; whole < n && whole+blockLen(blocks[whole:]) <= n; whole += blockLen(blocks[whole:]) {
		f.size += int64(blockLen(blocks[whole:]))
	}
	f.err = errors.Join(writeError(err), f.out.Truncate(f.size))
	return f.err
}

func writeError(err error) error {
	return fmt.Errorf("save packet capture: %w (free space on that disk)", err)
}

func (f *file) close() error { return f.out.Close() }
