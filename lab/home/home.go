// Package home lays out the lab's state on the host, and gives each job a
// work folder that is reclaimed if its process dies.
//
// Many processes share one home. They agree through file locks, which the
// kernel releases at any death.
package home

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"amberlab/replay/evidence"
	"amberlab/vmm"
)

// Variable names the home, and Default is where it is otherwise.
const (
	Variable = "AMBERLAB_HOME"
	Default  = "/var/lib/amberlab"
)

// Home is the absolute path of the lab's state.
type Home string

// FromEnvironment returns the home that the user has chosen.
func FromEnvironment() (Home, error) {
	path, err := filepath.Abs(cmp.Or(os.Getenv(Variable), Default))
	return Home(path), err
}

// Runs holds one folder of evidence for each run.
func (h Home) Runs() string { return h.path("runs") }

// Exercises holds one folder for each exercise.
func (h Home) Exercises() string { return h.path("exercises") }

// Images holds guest kernels and root disks.
func (h Home) Images() string { return h.path("images") }

// Templates holds booted and saved machines.
func (h Home) Templates() string { return h.path("templates") }

// Engine holds the embedded ClickHouse library.
func (h Home) Engine() string { return h.path("engine") }

// Index holds ClickHouse's tables, which can be rebuilt from Runs.
func (h Home) Index() string { return h.path("index") }

// ClickHouse holds the choice of a server for the tables, with its passwords.
func (h Home) ClickHouse() string { return h.path("clickhouse.json") }

// VMMs holds the VMM binaries that templates were made with.
func (h Home) VMMs() vmm.Store { return vmm.Store(h.path("vmms")) }

// Secrets holds one file for each credential that the gateway may use for a guest.
func (h Home) Secrets() string { return h.path("secrets") }

// Key returns the key that signs this lab's evidence, and makes it if there is none.
func (h Home) Key() (*evidence.Key, error) {
	key, err := evidence.LoadKey(h.KeyFile(), h.publicKey())
	return key, h.Explain(err)
}

// KeyFile holds Key.
func (h Home) KeyFile() string { return h.path("lab.key") }

// KnownKeys names other labs' keys, in lines of a key and a name.
func (h Home) KnownKeys() string { return h.path("known-keys") }

// PublicKey returns the public half of Key. It needs no root, and makes nothing.
func (h Home) PublicKey() (evidence.PublicKey, error) { return evidence.ReadPublicKey(h.publicKey()) }

func (h Home) publicKey() string { return h.path("lab.pub") }

func (h Home) work() string { return h.path("work") }

func (h Home) path(name string) string { return filepath.Join(string(h), name) }

// Create makes the home's folders. They are root's alone, since evidence holds
// all that an agent saw.
func (h Home) Create() error {
	if err := os.MkdirAll(string(h), 0o755); err != nil {
		return fmt.Errorf("make the lab's home: %w (set %s to a folder that can be written)", err, Variable)
	}
	for _, dir := range []string{h.Runs(), h.Images(), h.Templates(), string(h.VMMs()), h.Secrets(), h.work()} {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return h.Explain(fmt.Errorf("make the lab's home: %w", err))
		}
	}
	return nil
}

// Free returns the bytes that can still be written to the home, or to where it
// would be made.
func (h Home) Free() (int64, error) {
	var stat unix.Statfs_t
	for path := string(h); ; path = filepath.Dir(path) {
		if err := unix.Statfs(path, &stat); !errors.Is(err, unix.ENOENT) {
			return int64(stat.Bavail * uint64(stat.Bsize)), err
		}
	}
}

// Need fails unless size bytes are free for the named purpose.
func (h Home) Need(size int64, purpose string) error {
	free, err := h.Free()
	if err == nil && free < size {
		err = fmt.Errorf("not enough disk space: %s needs %s in %s, which has %s (%s)",
			purpose, humanize.IBytes(uint64(size)), h, humanize.IBytes(uint64(free)), spaceRemedy)
	}
	return err
}

const spaceRemedy = "free some space, or set " + Variable + " to a folder on a larger disk"

// Explain adds the remedy to an error that came of a full disk or of not being root.
func (h Home) Explain(err error) error {
	var remedy string
	switch {
	case errors.Is(err, unix.ENOSPC), errors.Is(err, unix.EDQUOT):
		remedy = spaceRemedy
	case errors.Is(err, os.ErrPermission) && os.Geteuid() != 0:
		remedy = string(h) + " belongs to root: run this with sudo"
	}
	// An error may pass through here more than once on its way up.
	if remedy == "" || strings.Contains(err.Error(), remedy) {
		return err
	}
	return fmt.Errorf("%w (%s)", err, remedy)
}
