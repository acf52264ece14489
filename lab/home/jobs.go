package home

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// Jobs returns the names of the work folders, in order.
func (h Home) Jobs() ([]string, error) {
	entries, err := os.ReadDir(h.work())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names, err
}

// WorkOf names the work folder of another process's job. It is not to be closed.
func (h Home) WorkOf(job string) *Work { return &Work{Dir: filepath.Join(h.work(), job)} }
