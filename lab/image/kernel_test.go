//go:build linux

package image

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"slices"
	"testing"

	"github.com/klauspost/compress/zstd"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// object makes an ELF file with one named section.
func object(section, content string) []byte {
	names := "\x00" + section + "\x00"
	const headers = 64 + 3*64
	header := elf.Header64{Version: 1, Shoff: 64, Ehsize: 64, Shentsize: 64, Shnum: 3, Shstrndx: 1}
	copy(header.Ident[:], elf.ELFMAG+"\x02\x01\x01")
	file, _ := binary.Append(nil, binary.LittleEndian, header)
	file, _ = binary.Append(file, binary.LittleEndian, []elf.Section64{
		{},
		{Type: uint32(elf.SHT_STRTAB), Off: headers, Size: uint64(len(names))},
		{Name: 1, Type: uint32(elf.SHT_PROGBITS), Off: uint64(headers + len(names)), Size: uint64(len(content))},
	})
	return append(file, names+content...)
}

func bzImage(t *testing.T, kernel []byte) []byte {
	encoder, err := zstd.NewWriter(nil)
	must(t, err)
	const setupSectors, offset = 2, 7
	payload := binary.LittleEndian.AppendUint32(encoder.EncodeAll(kernel, nil), uint32(len(kernel)))
	image := make([]byte, (setupSectors+1)*512+offset)
	image[0x1f1] = setupSectors
	copy(image[0x202:], "HdrS")
	binary.LittleEndian.PutUint32(image[0x248:], offset)
	binary.LittleEndian.PutUint32(image[0x24c:], uint32(len(payload)))
	return append(image, payload...)
}

func TestKernelIsTakenOnlyFromASoundBzImage(t *testing.T) {
	kernel := object(".text", "code")
	sound := bzImage(t, kernel)
	if got, err := extractELF(sound); err != nil || !bytes.Equal(got, kernel) {
		t.Fatalf("got %q, %v", got, err)
	}
	patched := func(at int, with string) []byte {
		image := slices.Clone(sound)
		copy(image[at:], with)
		return image
	}
	for name, image := range map[string][]byte{
		"empty":          nil,
		"header_cut":     sound[:0x24f],
		"payload_cut":    sound[:len(sound)-5],
		"no_magic":       patched(0x202, "hdrs"),
		"huge_offset":    patched(0x248, "\xff\xff\xff\xff"),
		"huge_length":    patched(0x24c, "\xff\xff\xff\xff"),
		"no_length":      patched(0x24c, "\x00\x00\x00\x00"),
		"empty_payload":  patched(0x24c, "\x04\x00\x00\x00"),
		"damaged":        patched(len(sound)-12, "damage"),
		"holds_no_ELF":   bzImage(t, []byte("not a kernel, though it is long enough")),
		"already_an_ELF": kernel,
	} {
		if _, err := extractELF(image); err == nil {
			t.Errorf("%s was accepted", name)
		}
	}
}
