package exercise

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"amberlab/lab/home"
)

// holdPath is an empty file whose time is that of the last order to freeze
// everything. Setting a time needs no room on the disk.
func holdPath(h home.Home) string { return filepath.Join(h.Exercises(), "frozen") }

// HoldAll keeps the players of every exercise from resetting, whichever process
// has it, until its lead resumes them. Call it before listing the runs to freeze:
// a team whose machine had stopped already has no run to take the order.
func HoldAll(h home.Home) error {
	if err := os.Chtimes(holdPath(h), time.Time{}, time.Now()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("keep the players of exercises from resetting: %w", err)
	}
	return nil
}

// lastHold makes the file if it is missing.
func lastHold(h home.Home) (time.Time, error) {
	file, err := os.OpenFile(holdPath(h), os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return time.Time{}, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return time.Time{}, err
	}
	return info.ModTime(), nil
}
