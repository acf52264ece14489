package examine

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"syscall"

	"amberlab/envd/wire"
	"amberlab/monitor/event"
)

// ErrNotEmpty marks a folder that an extraction would mix into.
var ErrNotEmpty = errors.New("name a new or empty folder")

// Extraction says what was taken out.
type Extraction struct {
	Files int
	// Skipped says of each other path why it was not. It is not safe to print.
	Skipped []string
}

// CheckTarget reports whether Extract would take dir.
func CheckTarget(dir string) error {
	entries, err := os.ReadDir(dir)
	if len(entries) > 0 || errors.Is(err, syscall.ENOTDIR) {
		return fmt.Errorf("extract into %s: it is in use (%w)", dir, ErrNotEmpty)
	} else if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// Extract writes the files that were added or changed beneath dir, by their
// paths in the guest. It makes only folders and plain files that cannot be run.
func (x *Examination) Extract(dir string) (done Extraction, err error) {
	if err := CheckTarget(dir); err != nil {
		return done, err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return done, err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return done, err
	}
	defer root.Close()
	for _, c := range x.Changes {
		name := "." + string(event.Decode(c.Path))
		switch content := x.Content(c.After); {
		case c.After == nil:
			continue
		case c.After.Type == wire.TypeFolder:
			err = root.MkdirAll(name, 0o755)
		case c.After.Type != wire.TypeFile:
			err = fmt.Errorf("it is a %s", what(c.After))
		case content == nil:
			err = errors.New("its content was not taken")
		default:
			if err = extractFile(root, name, content); err == nil {
				done.Files++
			}
		}
		if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
			return done, fmt.Errorf("extract into %s: %w", dir, err)
		} else if err != nil {
			done.Skipped = append(done.Skipped, fmt.Sprintf("%s: %v", c.Path, err))
		}
	}
	return done, nil
}

func extractFile(root *os.Root, name string, content io.Reader) error {
	if err := root.MkdirAll(path.Dir(name), 0o755); err != nil {
		return err
	}
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	if err = errors.Join(err, file.Close()); err != nil {
		_ = root.Remove(name) // half a file would pass for the whole
	}
	return err
}
