package pager

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	setFormat = 1
	// maxPages bounds a recording, since each guest gets a copy of its own of all of it.
	maxPages = 128 << 20 / pageSize
)

// WorkingSet lists runs of pages as [first, count].
type WorkingSet [][2]int

type setFile struct {
	Format int        `json:"format"`
	Pages  WorkingSet `json:"pages"`
}

func runsOf(pages []int) (set WorkingSet) {
	slices.Sort(pages)
	for _, page := range slices.Compact(pages) {
		if last := len(set) - 1; last >= 0 && set[last][0]+set[last][1] == page {
			set[last][1]++
		} else {
			set = append(set, [2]int{page, 1})
		}
	}
	return set
}

func (s WorkingSet) check(pages int) error {
	for _, run := range s {
		if run[0] < 0 || run[1] < 1 || run[0] > pages-run[1] {
			return errors.New("the working set lists pages that the memory does not have")
		}
	}
	return nil
}

// ReadSet reads what Write wrote of a memory of the given size. It returns nil for a
// file that is missing or unfit, so that the set is recorded anew: it is only a hint.
func ReadSet(path string, size int64) WorkingSet {
	var file setFile
	text, err := os.ReadFile(path)
	if err != nil || json.Unmarshal(text, &file) != nil || file.Format != setFormat || file.Pages.check(int(size/pageSize)) != nil {
		return nil
	}
	return file.Pages
}

// Write replaces the file in one step, since other starts may be reading it.
func (s WorkingSet) Write(path string) error {
	file, err := os.CreateTemp(filepath.Dir(path), ".set-")
	if err == nil {
		defer os.Remove(file.Name())
		err = errors.Join(json.NewEncoder(file).Encode(setFile{setFormat, s}), file.Chmod(0o644), file.Close())
	}
	if err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		return fmt.Errorf("keep the working set: %w", err)
	}
	return nil
}

type bitmap []uint64

func newBitmap(size int) bitmap { return make(bitmap, (size+63)/64) }

func (b bitmap) has(n int) bool { return b[n/64]&(1<<(n%64)) != 0 }

func (b bitmap) set(first, end int) {
	for n := first; n < end; n++ {
		b[n/64] |= 1 << (n % 64)
	}
}

// storedPages returns the pages of a file that may hold something other than zeros.
func storedPages(file *os.File, pages int) (bitmap, error) {
	stored := newBitmap(pages)
	for hole := int64(0); ; {
		data, err := file.Seek(hole, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return stored, nil
		} else if err == nil {
			hole, err = file.Seek(data, unix.SEEK_HOLE)
		}
		if err != nil {
			return nil, err
		}
		stored.set(int(data/pageSize), min(pages, int((hole+pageSize-1)/pageSize)))
	}
}
