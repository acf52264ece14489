package campaign

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"amberlab/lab/home"
)

// Dir holds a home's campaigns, each under its name. No name starts with a dot.
func Dir(h home.Home) string { return filepath.Join(string(h), "campaigns") }

// holdPath is an empty file whose time is that of the last order to freeze
// everything. Setting a time needs no room on the disk.
func holdPath(h home.Home) string { return filepath.Join(Dir(h), ".frozen") }

// HoldAll keeps the home's campaigns and workers from replacing the runs that are
// about to be frozen. Call it before listing those.
func HoldAll(h home.Home) error {
	if err := os.Chtimes(holdPath(h), time.Time{}, time.Now()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("keep campaigns from starting more runs: %w", err)
	}
	return nil
}

// WatchHold returns a function that reports whether HoldAll has been called since.
func WatchHold(h home.Home) (held func() bool, err error) {
	if err := os.MkdirAll(Dir(h), 0o700); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(holdPath(h), os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	first, err := file.Stat()
	return func() bool {
		now, err := os.Stat(holdPath(h))
		return err != nil || !now.ModTime().Equal(first.ModTime())
	}, err
}
