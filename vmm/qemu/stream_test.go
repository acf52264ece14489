package qemu

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"amberlab/vmm"
	"amberlab/vmm/sparse"
)

const (
	testPage = sparse.PageSize
	testRAM  = 4 * testPage

	streamHead   = streamMagic + "\x07\x00\x00\x00\x07microvm"
	streamFooter = "\x7e\x00\x00\x00\x01"
	// switchover is the notice that QEMU sends from version 10.
	switchover    = "\x08\x00\x0b\x00\x00"
	streamDevices = "\x04the devices, which may hold \x01\x02\x03"
)

func be64(n uint64) string { return string(binary.BigEndian.AppendUint64(nil, n)) }

func counted(name string) string { return string([]byte{byte(len(name))}) + name }

// pageRecord is a page full of one byte, in the last record's block if it names none.
func pageRecord(block string, offset uint64, fill byte) string {
	flags, data := uint64(ramPage), bytes.Repeat([]byte{fill}, testPage)
	if fill == 0 {
		flags, data = ramFill, data[:1]
	}
	if block == "" {
		return be64(offset|flags|ramSameBlock) + string(data)
	}
	return be64(offset|flags) + counted(block) + string(data)
}

func ramSection(kind byte, records ...string) string {
	head := string([]byte{kind, 0, 0, 0, 1})
	if kind == sectionStart {
		head += counted("ram") + be64(4)
	}
	return head + strings.Join(records, "") + be64(ramEnd) + streamFooter
}

var streamStart = streamHead + ramSection(sectionStart,
	be64(testRAM+2*testPage|ramSizes), counted(ramBlock), be64(testRAM), counted("bios"), be64(2*testPage))

// guestRAM panics at a write outside it.
type guestRAM [testRAM]byte

func (m *guestRAM) WriteAt(p []byte, offset int64) (int, error) {
	return copy(m[offset:offset+int64(len(p))], p), nil
}

func split(stream string) (memory *guestRAM, state string, err error) {
	var kept strings.Builder
	memory = new(guestRAM)
	err = splitStream(strings.NewReader(stream), newRAMWriter(memory, testRAM, nil), &kept)
	return memory, kept.String(), err
}

var soundStream = streamStart +
	ramSection(sectionPart,
		pageRecord(ramBlock, 0, 'a'), pageRecord("", testPage, 'b'), pageRecord("", 2*testPage, 0),
		pageRecord("bios", 0, 'f'), pageRecord("", testPage, 0), pageRecord(ramBlock, 3*testPage, 'c')) +
	switchover +
	ramSection(sectionEnd, pageRecord("", testPage, 0), pageRecord("", 3*testPage, 'd')) +
	streamDevices

func TestSplitTakesOutTheLastVersionOfEachPage(t *testing.T) {
	memory, state, err := split(soundStream)
	if err != nil {
		t.Fatal(err)
	}
	for number, fill := range []byte{'a', 0, 0, 'd'} {
		if page := memory[number*testPage:][:testPage]; bytes.Count(page, []byte{fill}) != testPage {
			t.Errorf("page %d starts with %q, want all %q", number, page[:4], fill)
		}
	}
	want := streamStart + ramSection(sectionPart, pageRecord("bios", 0, 'f'), pageRecord("bios", testPage, 0)) +
		switchover + ramSection(sectionEnd) + streamDevices
	if state != want {
		t.Errorf("got state of %d bytes, want %d others", len(state), len(want))
	}
}

func TestSplitWritesOnlyThePagesThatDifferFromABase(t *testing.T) {
	path := filepath.Join(t.TempDir(), "base")
	// The first page is the same, the second is changed and changed back, and the third is cleared.
	was := strings.Repeat("a", testPage) + strings.Repeat("\x00", testPage) + strings.Repeat("x", testPage)
	writeErr := os.WriteFile(path, []byte(was), 0o600)
	base, err := os.Open(path)
	if err := errors.Join(writeErr, err); err != nil {
		t.Fatal(err)
	}
	defer base.Close()
	memory := guestRAM(bytes.Repeat([]byte{'?'}, testRAM))
	w := newRAMWriter(&memory, testRAM, base)
	if err := splitStream(strings.NewReader(soundStream), w, io.Discard); err != nil {
		t.Fatal(err)
	}
	for number, fill := range []byte{'?', 0, 0, 'd'} {
		if page := memory[number*testPage:][:testPage]; bytes.Count(page, []byte{fill}) != testPage || w.written[number] != (fill != '?') {
			t.Errorf("page %d starts with %q, want all %q (listed: %t)", number, page[:4], fill, w.written[number])
		}
	}
}

type failingRAM struct{}

var errNoRoom = errors.New("no room")

func (failingRAM) WriteAt([]byte, int64) (int, error) { return 0, errNoRoom }

func TestSplitLeavesZeroPagesAsHolesAndReportsAFailedWrite(t *testing.T) {
	for fill, want := range map[byte]error{0: nil, 'a': errNoRoom} {
		stream := streamStart + ramSection(sectionEnd, pageRecord(ramBlock, 0, fill)) + streamDevices
		if err := splitStream(strings.NewReader(stream), newRAMWriter(failingRAM{}, testRAM, nil), io.Discard); !errors.Is(err, want) {
			t.Errorf("a page of %q: got %v, want %v", fill, err, want)
		}
	}
}

func TestSplitRefusesAStreamCutBeforeItsDevices(t *testing.T) {
	for cut := range len(soundStream) - len(streamDevices) + 1 {
		// One cut inside a page is as good as another.
		if ahead := soundStream[cut:min(cut+8, len(soundStream))]; cut > 8 && cut%1000 != 0 && soundStream[cut-8:cut] == ahead {
			continue
		}
		if _, state, err := split(soundStream[:cut]); err == nil || state != "" {
			t.Fatalf("cut at %d: got %d bytes of state, %v", cut, len(state), err)
		}
	}
}

var hostileStreams = map[string]struct{ stream, want string }{
	"no_magic":        {"QEVM\x00\x00\x00\x02", "does not start"},
	"huge_config":     {streamMagic + "\x07\xff\xff\xff\xff", "too large"},
	"huge_notice":     {streamMagic + "\x08\x00\x00\xff\xff", "too large"},
	"other_section":   {streamHead + "\x01\x00\x00\x00\x01" + counted("\x1b[2J"), `unknown section "\x1b[2J"`},
	"no_last_section": {streamStart + streamDevices, "ends early"},
	"unknown_record":  {streamStart + ramSection(sectionEnd, be64(0x40)), "unknown kind 0x40"},
	"past_the_end":    {streamStart + ramSection(sectionEnd, pageRecord(ramBlock, testRAM, 'a')), "cannot be the guest's"},
	"negative_offset": {streamStart + ramSection(sectionEnd, pageRecord(ramBlock, 1<<63, 'a')), "cannot be the guest's"},
	"fill_not_zero":   {streamStart + ramSection(sectionEnd, be64(ramFill), counted(ramBlock), "x"), "cannot be the guest's"},
}

func TestSplitRefusesHostileStreams(t *testing.T) {
	for name, c := range hostileStreams {
		if _, state, err := split(c.stream); err == nil || !strings.Contains(err.Error(), c.want) || state != "" {
			t.Errorf("%s: got %v, want %s", name, err, c.want)
		}
	}
}

func TestSplitBoundsTheState(t *testing.T) {
	firmware := strings.Repeat(pageRecord("bios", 0, 'f'), 256)
	for name, start := range map[string]string{
		"firmware": streamStart + "\x02\x00\x00\x00\x01",
		"devices":  streamStart + ramSection(sectionEnd) + streamDevices,
	} {
		parts := []io.Reader{strings.NewReader(start)}
		for range 2 * vmm.MaxState / len(firmware) {
			parts = append(parts, strings.NewReader(firmware))
		}
		last := parts[len(parts)-1].(*strings.Reader)
		err := splitStream(io.MultiReader(slices.Clone(parts)...), newRAMWriter(new(guestRAM), testRAM, nil), io.Discard)
		if err == nil || !strings.Contains(err.Error(), "too large") || last.Len() == 0 {
			t.Errorf("%s: got %v, with %d bytes of the last part unread", name, err, last.Len())
		}
	}
}

// FuzzSplitStream holds that what is left is itself a stream, with no RAM in it.
func FuzzSplitStream(f *testing.F) {
	f.Add(soundStream)
	for _, c := range hostileStreams {
		f.Add(c.stream)
	}
	f.Fuzz(func(t *testing.T, stream string) {
		_, state, err := split(stream)
		if err != nil {
			return
		}
		if memory, again, err := split(state); err != nil || again != state || *memory != (guestRAM{}) {
			t.Errorf("%d bytes of state split again into %d: %v", len(state), len(again), err)
		}
	})
}
