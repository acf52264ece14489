package evidence

import (
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"amberlab/vmm/chunks"
	"amberlab/vmm/sparse"
)

func TestMachineThatWouldFillTheDiskIsNotUnpacked(t *testing.T) {
	dir := t.TempDir()
	room, err := Room(dir)
	must(t, err)
	size, template := 2*room, machineFiles(t, frozenContent)
	must(t, os.Truncate(template.Memory, size))
	third := size / sparse.PageSize / 3
	for name, counts := range map[string][]int64{
		"in sum":   {third, third, third},
		"negative": {3 * third, -3 * third},
		"overflow": {math.MaxInt64, math.MaxInt64, 2},
	} {
		index, stepped := chunks.Index{Size: size}, &Kept{}
		for _, count := range counts {
			index.Chunks = append(index.Chunks, chunks.Chunk{Pages: [][2]int64{{0, count}}})
			stepped.chain = append(stepped.chain, &Checkpoint{Parts: map[string]chunks.Delta{"memory": {Size: size, Pages: count}}})
		}
		for _, kept := range []*Kept{stepped, {snapshot: &Snapshot{Parts: map[string]chunks.Index{"memory": index}}}} {
			_, whole := kept.Unpack(template, dir)
			for _, err := range []error{whole, kept.UnpackMemory(template, filepath.Join(dir, "ram"))} {
				if err == nil || !strings.Contains(err.Error(), "not enough disk space") {
					t.Errorf("%s: got %v", name, err)
				}
			}
		}
	}
	if written, err := os.ReadDir(dir); err != nil || len(written) > 0 {
		t.Errorf("it wrote %v: %v", written, err)
	}
	// Holes take no room.
	few := &Kept{chain: []*Checkpoint{{Parts: map[string]chunks.Delta{"memory": {Size: size, Pages: 1}}}}}
	must(t, few.needRoom(dir, parts(template)[0]))
}
