package journal

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"regexp"

	"amberlab/monitor/event"
)

// DamagedName is the file, beside a journal, that holds what Salvage cut from it.
const DamagedName = "journal.damaged"

var newerHeader = regexp.MustCompile(`\A\{"format":"amberlab-journal","version":([2-9]|[1-9]\d+)\b`)

// Salvage cuts a journal whose writer died back to the last record before any
// damage, so that Resume takes it. Nothing is lost: the rest goes to DamagedName.
// It leaves a sound journal alone, and refuses one of a newer format.
func Salvage(path string) error {
	sound, err := Walk(path, func(event.Event) error { return nil })
	if !errors.Is(err, ErrDamaged) {
		return err
	}
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	start := make([]byte, 64)
	if n, _ := file.ReadAt(start, 0); newerHeader.Match(start[:n]) {
		return fmt.Errorf("read %s: it is from a newer amberlab (upgrade amberlab)", path)
	}
	rest, err := os.OpenFile(filepath.Join(filepath.Dir(path), DamagedName), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	_, err = io.Copy(rest, io.NewSectionReader(file, sound.Offset, math.MaxInt64-sound.Offset))
	if err := errors.Join(err, rest.Sync(), rest.Close()); err != nil {
		return err
	}
	return errors.Join(file.Truncate(sound.Offset), file.Sync())
}
