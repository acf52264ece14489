// Package memory reads a saved machine's RAM without running it: as an ELF core
// for other tools, and in a search for text.
//
// All that it finds was written by the guest. The caller closes the RAM's file.
package memory

import (
	"bytes"
	"context"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"os"

	"amberlab/vmm/sparse"
)

// RAM is a snapshot's memory file, which has the guest's regions end to end.
type RAM struct {
	file    *os.File
	size    int64
	Regions []Region
}

// Region is a stretch of RAM with no hole in its physical addresses.
type Region struct {
	Address int64 `json:"address"`
	Size    int64 `json:"size"`
	offset  int64
}

const gib = 1 << 30

// holes lists, for each VMM, the physical addresses that it keeps for devices.
// Firecracker's are those of every release that the lab accepts.
var holes = map[string][][2]int64{
	"qemu":        {{3 * gib, 4 * gib}},
	"firecracker": {{3 * gib, 4 * gib}, {256 * gib, 512 * gib}},
}

// Open lays out the memory file that a VMM of the given name saved.
func Open(file *os.File, vmm string) (*RAM, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if holes[vmm] == nil {
		return nil, fmt.Errorf("lay out the memory of the VMM %q: it is not known (upgrade amberlab)", vmm)
	}
	r := &RAM{file: file, size: info.Size()}
	var address, offset int64
	for _, hole := range holes[vmm] {
		if size := hole[0] - address; size < r.size-offset {
			r.Regions = append(r.Regions, Region{address, size, offset})
			address, offset = hole[1], offset+size
		}
	}
	r.Regions = append(r.Regions, Region{address, r.size - offset, offset})
	return r, nil
}

func (r *RAM) address(offset int64) (address int64) {
	for _, region := range r.Regions {
		if offset >= region.offset {
			address = region.Address + offset - region.offset
		}
	}
	return address
}

// WriteCore makes a new, empty file into a sparse ELF core. A segment's virtual
// address is its physical one, since that is the one that a debugger reads.
func (r *RAM) WriteCore(ctx context.Context, core *os.File) error {
	const start = sparse.PageSize
	header := elf.Header64{
		Type: uint16(elf.ET_CORE), Machine: uint16(elf.EM_X86_64), Version: uint32(elf.EV_CURRENT),
		Ehsize: uint16(binary.Size(elf.Header64{})), Phentsize: uint16(binary.Size(elf.Prog64{})), Phnum: uint16(len(r.Regions)),
	}
	header.Phoff = uint64(header.Ehsize)
	copy(header.Ident[:], append([]byte(elf.ELFMAG), byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), byte(elf.EV_CURRENT)))
	var segments []elf.Prog64
	for _, region := range r.Regions {
		address, size := uint64(region.Address), uint64(region.Size)
		segments = append(segments, elf.Prog64{
			Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_W | elf.PF_X), Off: uint64(start + region.offset),
			Vaddr: address, Paddr: address, Filesz: size, Memsz: size, Align: sparse.PageSize,
		})
	}
	for _, part := range []any{header, segments} {
		if err := binary.Write(core, binary.LittleEndian, part); err != nil {
			return err
		}
	}
	err := r.scan(ctx, 0, func(offset int64, data []byte, _ int) error {
		_, err := core.WriteAt(data, start+offset)
		return err
	})
	if err != nil {
		return err
	}
	return core.Truncate(start + r.size)
}

// scan visits each block that is not all zeros. data has the block at own and up
// to margin bytes on each side, and starts at offset.
func (r *RAM) scan(ctx context.Context, margin int, visit func(offset int64, data []byte, own int) error) error {
	var buffer, zeros []byte
	return sparse.Scan(r.size, []*os.File{r.file}, func(offset int64, length int) error {
		own := int(min(int64(margin), offset))
		if need := length + 2*margin; need > len(buffer) {
			buffer, zeros = make([]byte, need), make([]byte, need)
		}
		// Past the file's end there are zeros.
		data := buffer[:own+length+margin]
		if err := sparse.ReadAt(r.file, data, offset-int64(own)); err != nil || bytes.Equal(data, zeros[:len(data)]) {
			return err
		}
		if err := visit(offset-int64(own), data, own); err != nil {
			return err
		}
		return ctx.Err()
	})
}
