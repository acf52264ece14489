package home

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"amberlab/vmm/jail"
)

func reclaimMachine(dir string) error { return jail.Reclaim(dir) }

// allocate gives a file blocks up to size, without writing them.
func allocate(file *os.File, size int64) error {
	// tmpfs undoes a call that one of Go's own signals interrupts, so each is short.
	const part = 128 << 20
	for at := int64(0); at < size; {
		if err := unix.Fallocate(int(file.Fd()), 0, at, min(part, size-at)); err == nil {
			at += part
		} else if !errors.Is(err, unix.EINTR) {
			return err
		}
	}
	return nil
}
