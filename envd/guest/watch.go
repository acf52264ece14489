package guest

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/fsnotify/fsnotify"

	"amberlab/envd/wire"
)

var changeNames = []struct {
	op   fsnotify.Op
	name string
}{{fsnotify.Create, "create"}, {fsnotify.Write, "write"}, {fsnotify.Chmod, "chmod"}, {fsnotify.Rename, "rename"}, {fsnotify.Remove, "remove"}}

// watch reports the changes under a folder, until it is killed.
func watch(path string, recursive bool) error {
	top, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	} else if info, err := os.Stat(top); err != nil || !info.IsDir() {
		return &fs.PathError{Op: "watch", Path: path, Err: syscall.ENOTDIR}
	}
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return err
	}
	if err := watcher.Add(top); err != nil {
		return &fs.PathError{Op: "watch", Path: path, Err: err}
	}
	report := func(path, op string) {
		name, _ := filepath.Rel(top, path)
		_ = json.NewEncoder(os.Stdout).Encode(wire.Notice{Name: name, Op: op})
	}
	// What a new folder holds by the time that it is watched would otherwise go unreported.
	descend := func(dir string, isNew bool) {
		_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				_ = watcher.Add(path) // it may have gone, or be closed to the user
			}
			if err == nil && isNew && path != dir {
				report(path, "create")
			}
			return nil
		})
	}
	if recursive {
		descend(top, false)
	}
	fmt.Println()
	for {
		select {
		case err := <-watcher.Errors:
			return fmt.Errorf("watch %s: %w", path, err)
		case e := <-watcher.Events:
			for _, change := range changeNames {
				if e.Has(change.op) {
					report(e.Name, change.name)
				}
			}
			if recursive && e.Has(fsnotify.Create) {
				descend(e.Name, true)
			}
		}
	}
}
