package room

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

func allocate(file *os.File, offset, length int64) error {
	for {
		if err := unix.Fallocate(int(file.Fd()), 0, offset, length); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}
