package index

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// Lag returns at most how long an event has been waiting to be stored, or 0 if
// none is. It looks only at files, so it answers with no indexer and in an outage.
func Lag(c Config) (time.Duration, error) {
	if err := c.refresh(); err != nil {
		return 0, err
	}
	var caughtUp time.Time
	if info, err := os.Stat(filepath.Join(c.folder(), caughtUpName)); err == nil {
		caughtUp = info.ModTime()
	}
	entries, err := os.ReadDir(c.Runs)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return 0, err
	}
	var lag time.Duration
	for _, entry := range entries {
		r := run{folder: filepath.Join(c.Runs, entry.Name())}
		if info, err := os.Stat(r.journal()); err != nil || !info.ModTime().After(caughtUp) || strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		if first, err := r.first(); err == nil {
			lag = max(lag, min(time.Since(caughtUp), time.Since(first.Time)))
		}
	}
	return lag, nil
}

// makeCaughtUp makes the file at path, as of 1970, unless it is there.
func makeCaughtUp(path string) error {
	if _, err := os.Stat(path); err == nil {
		return nil
	}
	return errors.Join(os.WriteFile(path, nil, 0o600), os.Chtimes(path, time.Time{}, time.Unix(0, 0)))
}
