package evidence

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"amberlab/vmm/room"
)

// ReadJSON reads a stored JSON object into v, and refuses one whose "format"
// is newer than the given one.
func ReadJSON(path string, format int, v any) error {
	data, err := readPlain(path)
	if err != nil {
		return err
	}
	return decodeJSON(path, data, format, v)
}

// readPlain refuses a pipe or a device, which might never end.
func readPlain(path string) ([]byte, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("read %s: it is not a plain file", path)
	}
	return os.ReadFile(path)
}

func decodeJSON(path string, data []byte, format int, v any) error {
	var stored struct{ Format int }
	if err := json.Unmarshal(data, &stored); err != nil {
		return fmt.Errorf("read %s: %w", path, err)
	}
	if stored.Format < 1 || stored.Format > format {
		return fmt.Errorf("read %s: it has format %d, and this amberlab knows up to %d (upgrade amberlab)", path, stored.Format, format)
	}
	if err := json.Unmarshal(data, v); err != nil {
		return fmt.Errorf("read %s: %w", path, err)
	}
	return nil
}

// WriteJSON writes a read-only file that is on disk whole, or not at all.
func WriteJSON(path string, v any) error {
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return writeFile(path, append(data, '\n'))
}

func writeFile(path string, data []byte) error {
	draft := path + draftSuffix
	_ = os.Remove(draft) // left by a crash, if it is there
	if err := errors.Join(room.WriteFile(draft, data, 0o644), Protect(draft)); err != nil {
		return errors.Join(err, os.Remove(draft))
	}
	if err := room.Insist(path, 0, func() error { return os.Rename(draft, path) }); err != nil {
		return err
	}
	return syncDir(filepath.Dir(path))
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

const draftSuffix = ".draft"

// Protect makes a finished file read-only, and puts it on disk.
func Protect(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Chmod(0o444), file.Sync(), file.Close())
}
