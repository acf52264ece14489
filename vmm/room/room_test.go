package room_test

import (
	"errors"
	"path/filepath"
	"syscall"
	"testing"

	"amberlab/vmm/room"
)

func TestInsistDrawsOnlyOnALoanOfItsFolder(t *testing.T) {
	dir, errWords := t.TempDir(), errors.New("write: No space left on device (os error 28)")
	for name, c := range map[string]struct {
		path         string
		fault, want  error
		faults, gave int
	}{
		"until_the_write_fits":  {filepath.Join(dir, "a", "b"), syscall.ENOSPC, nil, 2, 2},
		"until_nothing_is_left": {dir, syscall.ENOSPC, syscall.ENOSPC, 9, 3},
		"not_for_a_vmms_words":  {dir, errWords, errWords, 1, 0},
		"not_for_a_like_name":   {dir + "-2", syscall.ENOSPC, syscall.ENOSPC, 1, 0},
	} {
		t.Run(name, func(t *testing.T) {
			gave, calls := 0, 0
			defer room.Lend(func(size int64) bool {
				if size < 1<<20 || size > 2<<20 {
					t.Errorf("%d bytes were asked for", size)
				}
				if gave == 3 {
					return false
				}
				gave++
				return true
			}, dir)()
			err := room.Insist(c.path, 1<<20, func() error {
				if calls++; calls <= c.faults {
					return c.fault
				}
				return nil
			})
			if !errors.Is(err, c.want) || gave != c.gave {
				t.Errorf("got %v after %d draws, want %v after %d", err, gave, c.want, c.gave)
			}
		})
	}
}

func TestALoanEnds(t *testing.T) {
	dir := t.TempDir()
	room.Lend(func(int64) bool {
		t.Error("an ended loan was drawn on")
		return false
	}, dir)()
	if err := room.Insist(dir, 0, func() error { return syscall.ENOSPC }); !room.IsFull(err) {
		t.Errorf("got %v", err)
	}
}
