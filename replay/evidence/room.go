package evidence

import (
	"fmt"
	"os"
	"syscall"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"amberlab/vmm"
	"amberlab/vmm/sparse"
)

// spareRoom is left free on a disk, for the runs that are writing to it.
const spareRoom = 256 << 20

// Room returns how much of a stranger's data may be unpacked into a folder.
func Room(dir string) (int64, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(dir, &stat); err != nil {
		return 0, &os.PathError{Op: "find the free space in", Path: dir, Err: err}
	}
	free := int64(stat.Bavail * uint64(stat.Bsize))
	return max(free-spareRoom, free/2), nil
}

// size is the most room that a part takes once it is unpacked. Only listed pages
// are written, and a few compressed bytes can stand for any number of those.
func (k *Kept) size(p part) int64 {
	size, most := int64(0), int64(vmm.MaxState)
	if base, err := os.Stat(p.base); err == nil {
		most = base.Size()
		if stat, ok := base.Sys().(*syscall.Stat_t); ok {
			size = stat.Blocks * 512
		}
	}
	// The counts may be a stranger's, so none may lower the sum or overflow it.
	add := func(pages int64) {
		size = min(size+min(max(pages, 0), most/sparse.PageSize+1)*sparse.PageSize, most)
	}
	for _, c := range k.chain {
		add(c.Parts[p.name].Pages)
	}
	if k.snapshot != nil {
		for _, chunk := range k.snapshot.Parts[p.name].Chunks {
			for _, run := range chunk.Pages {
				add(run[1])
			}
		}
	}
	return size
}

// needRoom fails unless all of these parts fit into dir.
func (k *Kept) needRoom(dir string, all ...part) error {
	var size int64
	for _, p := range all {
		size += k.size(p)
	}
	room, err := Room(dir)
	if err == nil && size > room {
		err = fmt.Errorf("not enough disk space: it needs %s in %s, which can spare %s (free some space, or use a larger disk)",
			humanize.IBytes(uint64(size)), dir, humanize.IBytes(uint64(room)))
	}
	return err
}
