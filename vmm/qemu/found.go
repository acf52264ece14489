package qemu

import (
	"encoding/json"
	"errors"
	"iter"
	"maps"
	"os"
	"path/filepath"
	"syscall"

	"amberlab/vmm"
)

const (
	foundFile   = "qemu.json"
	foundFormat = 1
)

// found is what Find last learnt of the installed QEMU. To learn it again takes two
// runs of the program and a hash of all its files, which is a seventh of a start.
type found struct {
	Format int `json:"format"`
	// Program is the path that PATH led to, with its links resolved.
	Program string           `json:"program"`
	Stamps  map[string]stamp `json:"stamps"`
	Hash    string           `json:"sha256"`
	Version string           `json:"version"`
}

// stamp changes whenever a file is written or replaced.
type stamp struct {
	Device, Inode uint64
	Size, Changed int64
}

// stampsOf leaves out a file that is not there.
func stampsOf(paths iter.Seq[string]) map[string]stamp {
	stamps := map[string]stamp{}
	for path := range paths {
		var s syscall.Stat_t
		if syscall.Stat(path, &s) == nil {
			stamps[path] = stamp{s.Dev, s.Ino, s.Size, s.Ctim.Nano()}
		}
	}
	return stamps
}

// recall returns what was found of a program, if none of its files has changed since.
func recall(store vmm.Store, program string) (f found, ok bool) {
	text, err := os.ReadFile(filepath.Join(string(store), foundFile))
	if err != nil || json.Unmarshal(text, &f) != nil || f.Format != foundFormat || f.Program != program {
		return f, false
	}
	_, err = store.Files(f.Hash)
	return f, err == nil && maps.Equal(f.Stamps, stampsOf(maps.Keys(f.Stamps)))
}

// learn keeps a copy of a program in the store.
func learn(store vmm.Store, program string) (found, error) {
	files, err := locate(program)
	if err != nil {
		return found{}, err
	}
	// Taken first, these show a change that comes during the hash.
	f := found{Format: foundFormat, Program: program, Stamps: stampsOf(maps.Values(files))}
	if f.Hash, err = store.Keep(files); err != nil {
		return f, err
	}
	if f.Version, err = keptVersion(store, f.Hash); err != nil {
		return f, err
	}
	// A note that cannot be written costs only time.
	if note, err := os.CreateTemp(string(store), ".new-"); err == nil {
		defer os.Remove(note.Name())
		if errors.Join(json.NewEncoder(note).Encode(f), note.Chmod(0o644), note.Close()) == nil {
			_ = os.Rename(note.Name(), filepath.Join(string(store), foundFile))
		}
	}
	return f, nil
}

func keptVersion(store vmm.Store, hash string) (string, error) {
	files, err := store.Files(hash)
	if err != nil {
		return "", err
	}
	return Version(files[Program])
}
