//go:build !linux

package room

import (
	"errors"
	"os"
)

// Allocate needs Linux.
func Allocate(*os.File, int64, int64) error { return errors.ErrUnsupported }
