package journal

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// allocate gives a file blocks past its end. Its size stays, for those who follow it.
func allocate(file *os.File, offset, length int64) error {
	for {
		if err := unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, offset, length); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}
