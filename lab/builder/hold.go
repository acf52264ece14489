//go:build linux

package builder

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"amberlab/lab/home"
	"amberlab/lab/image"
)

const holdPoll = 100 * time.Millisecond

// ErrHeld ends the builds that are under way at an order to freeze all.
var ErrHeld = errors.New("an order to freeze all ended the build (build again: its finished steps are cached)")

func holdFile(h home.Home) string { return filepath.Join(image.CustomDir(h), "hold") }

func lastHold(h home.Home) string {
	stamp, _ := os.ReadFile(holdFile(h)) // there may have been none
	return string(stamp)
}

// HoldAll ends every build in a home, in any process. A build keeps no evidence, so there is nothing to freeze.
func HoldAll(h home.Home) error {
	// Without the folder, no build has begun. On a full disk, emptying the file is a change too.
	if err := os.WriteFile(holdFile(h), []byte(rand.Text()), 0o600); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// heedHold returns why the build may not go on, if it may not.
func (b *build) heedHold() error {
	if lastHold(b.Home) != b.hold {
		b.stop(ErrHeld)
	}
	return context.Cause(b.ctx)
}

func (b *build) watchHold() {
	for b.heedHold() == nil {
		time.Sleep(holdPoll)
	}
}
