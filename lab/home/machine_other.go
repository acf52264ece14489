//go:build !linux

package home

import (
	"errors"
	"os"
)

// Only Linux starts machines, so nothing is left of one here.
func reclaimMachine(string) error { return nil }

func allocate(*os.File, int64) error { return errors.ErrUnsupported }
