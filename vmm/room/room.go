// Package room lets chosen writes go on when the disk is full.
//
// Whoever holds a reserve of the disk lends it to some folders for a time. A write
// under one of them that finds the disk full has the reserve give up as much as it
// needs, and tries again at once. So a process that is still filling the disk can
// take only the little that is given up at a time. Without a loan, all here is as in os.
package room

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
)

// slack covers the file system's own records of a write.
const slack = 64 << 10

type loan struct {
	dirs []string
	give func(size int64) bool
}

var (
	mu    sync.Mutex
	loans []*loan
)

// Lend has this process's writes under dirs call give, until end is called. Give
// frees that many bytes of the disk, and reports false once it has none to free.
func Lend(give func(size int64) bool, dirs ...string) (end func()) {
	l := &loan{dirs, give}
	mu.Lock()
	defer mu.Unlock()
	loans = append(loans, l)
	return func() {
		mu.Lock()
		defer mu.Unlock()
		loans = slices.DeleteFunc(loans, func(other *loan) bool { return other == l })
	}
}

func loanFor(path string) *loan {
	mu.Lock()
	defer mu.Unlock()
	for _, l := range loans {
		if slices.ContainsFunc(l.dirs, func(dir string) bool { return under(path, dir) }) {
			return l
		}
	}
	return nil
}

func under(path, dir string) bool {
	path, pathErr := filepath.Abs(path)
	dir, dirErr := filepath.Abs(dir)
	return pathErr == nil && dirErr == nil && strings.HasPrefix(path+"/", dir+"/")
}

// Insist calls write, which needs size bytes at path, for as long as it finds the
// disk full and a loan has more to give.
func Insist(path string, size int64, write func() error) error {
	for {
		err := write()
		if !IsFull(err) {
			return err
		} else if l := loanFor(path); l == nil || !l.give(size+slack) {
			return err
		}
	}
}

// IsFull reports whether an error came of a full disk.
func IsFull(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }

// SaysFull is IsFull, or true of an error that only says so in words. Those may be
// a VMM's, and so are no reason to draw on a loan.
func SaysFull(err error) bool {
	return IsFull(err) || err != nil && strings.Contains(strings.ToLower(err.Error()), syscall.ENOSPC.Error())
}

// MkdirAll is os.MkdirAll that insists.
func MkdirAll(path string, mode os.FileMode) error {
	return Insist(path, 0, func() error { return os.MkdirAll(path, mode) })
}

// Create makes a file that is not there yet, to read and write.
func Create(path string, mode os.FileMode) (file *os.File, err error) {
	err = Insist(path, 0, func() error {
		file, err = os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, mode)
		return err
	})
	return file, err
}

// WriteFile is Create, with all of the file's content.
func WriteFile(path string, data []byte, mode os.FileMode) error {
	file, err := Create(path, mode)
	if err != nil {
		return err
	}
	_, err = Writer{file}.Write(data)
	return errors.Join(err, file.Close())
}

// Writer insists on each write to a file.
type Writer struct{ File *os.File }

func (w Writer) Write(p []byte) (int, error) {
	offset, err := w.File.Seek(0, io.SeekCurrent)
	if err != nil {
		return 0, err
	}
	n, err := w.WriteAt(p, offset)
	if err == nil {
		_, err = w.File.Seek(int64(n), io.SeekCurrent)
	}
	return n, err
}

// WriteAt implements io.WriterAt.
func (w Writer) WriteAt(p []byte, offset int64) (n int, err error) {
	again := false
	err = Insist(w.File.Name(), int64(len(p)), func() error {
		// This takes what was given up in one step, where a write would take it page by page.
		if again {
			_ = allocate(w.File, offset, int64(len(p))) // the write says if it failed
		}
		again = true
		n, err = w.File.WriteAt(p, offset)
		return err
	})
	return n, err
}

// Allocate gives a file blocks up to size, without writing them, and at most part
// in one call: tmpfs undoes a call that one of Go's own signals interrupts, and a
// loan gives up a part at a time.
func Allocate(file *os.File, size, part int64) error {
	for at := int64(0); at < size; at += part {
		length := min(part, size-at)
		if err := Insist(file.Name(), length, func() error { return allocate(file, at, length) }); err != nil {
			return err
		}
	}
	return nil
}
