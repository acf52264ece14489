package room

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Allocate gives a file blocks up to size, without writing them, and at most part
// in one call: tmpfs undoes a call that one of Go's own signals interrupts, and a
// loan gives up a part at a time.
func Allocate(file *os.File, size, part int64) error {
	for at := int64(0); at < size; {
		length := min(part, size-at)
		if err := Insist(file.Name(), length, func() error { return unix.Fallocate(int(file.Fd()), 0, at, length) }); err == nil {
			at += length
		} else if !errors.Is(err, unix.EINTR) {
			return err
		}
	}
	return nil
}
