package firecracker

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"amberlab/vmm"
	"amberlab/vmm/firecracker/firecrackertest"
	"amberlab/vmm/network/networktest"
)

const notice = "NOTE: these tests run the driver against a STAND-IN for Firecracker and its jailer. " +
	"They are not the real suite, and no guest runs: for that, use `make test-firecracker FIRECRACKER=DIR`."

var (
	must      = firecrackertest.Must
	wantError = firecrackertest.WantError
	// standInStore keeps copies of this test binary, which acts by the name that it is run under.
	standInStore string
)

func TestMain(m *testing.M) {
	if act := map[string]func() error{Jailer: actAsJailer, Program: actAsVMM}[filepath.Base(os.Args[0])]; act != nil {
		if err := act(); err != nil {
			fmt.Fprintln(os.Stderr, "stand-in:", err)
			os.Exit(1)
		}
		os.Exit(0)
	}
	fmt.Println(notice)
	code := m.Run()
	_ = os.RemoveAll(standInStore)
	os.Exit(code)
}

var standInDriver = sync.OnceValues(func() (*Driver, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	if checkStatic(self) != nil {
		return nil, errors.New("the stand-in runs in a chroot, so this test needs a static binary (set CGO_ENABLED=0)")
	}
	if standInStore, err = os.MkdirTemp("", "stand-in-"); err != nil {
		return nil, err
	}
	b := Binaries{filepath.Join(standInStore, Program), filepath.Join(standInStore, Jailer)}
	if err := errors.Join(os.Symlink(self, b.Firecracker), os.Symlink(self, b.Jailer)); err != nil {
		return nil, err
	}
	return Keep(vmm.Store(standInStore), b)
})

const (
	testMemory = 8 << 20
	testPort   = 1024
)

// bench is all that one machine is started from.
type bench struct {
	*testing.T
	ctx     context.Context
	driver  *Driver
	spec    vmm.Spec
	disk    string
	console bytes.Buffer // to be read only once the machine is closed
}

// newBench prepares for a stand-in with a quirk, which it reads from its root disk.
func newBench(t *testing.T, q quirk) *bench {
	t.Helper()
	if testing.Short() {
		t.Skip("needs root, to run the stand-in in a real jail")
	} else if os.Geteuid() != 0 {
		t.Fatal("this test needs root, to run the stand-in in a real jail (use sudo, or -short to leave it out)")
	}
	driver, err := standInDriver()
	must(t, err)
	// The deadline only ends a test that has failed.
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	// No socket under this folder has a path that fits a socket's address.
	dir := filepath.Join(t.TempDir(), strings.Repeat("h", 200))
	must(t, os.Mkdir(dir, 0o700))
	file := func(name, content string) string {
		path := filepath.Join(dir, name)
		must(t, errors.Join(os.WriteFile(path, []byte(content), 0o444), os.Chmod(path, 0o444)))
		return path
	}
	b := &bench{T: t, ctx: ctx, driver: driver, disk: file("blank", "blank disk")}
	b.spec = vmm.Spec{
		Dir: filepath.Join(dir, "vm"), CPUs: 3, Memory: testMemory, Network: networktest.Namespace(t), Console: &b.console,
		Kernel: file("kernel", "kernel"), Initrd: file("initrd", "initrd"), RootDisk: file("root", string(q)),
		KernelArgs: "quiet panic=0", Control: vmm.Control{VsockPort: testPort},
	}
	return b
}

func (b *bench) keep(m vmm.Machine, err error) *machine {
	b.Helper()
	must(b, err)
	b.Cleanup(func() { must(b, m.Close()) })
	return m.(*machine)
}

func (b *bench) boot() *machine {
	b.Helper()
	return b.keep(b.driver.Boot(b.ctx, b.spec, b.disk))
}

// snapshot returns the files of a machine with no quirk.
func snapshot(t *testing.T) vmm.Snapshot {
	t.Helper()
	b := newBench(t, "")
	m := b.boot()
	must(t, m.Pause(b.ctx))
	saved, err := m.Save(b.ctx, vmm.Whole)
	must(t, err)
	dir := t.TempDir()
	files := vmm.Snapshot{Memory: dir + "/memory", State: dir + "/state", Disk: dir + "/disk"}
	must(t, errors.Join(saved.CopyTo(files), saved.Close(), m.Close()))
	return files
}

// requests returns all that the stand-in has been asked, in order.
func (b *bench) requests(m *machine) []string {
	b.Helper()
	text, err := os.ReadFile(filepath.Join(m.jail.Root, transcriptFile))
	must(b, err)
	return strings.Split(strings.TrimSpace(string(text)), "\n")
}

func (b *bench) wantNothingLeft() {
	b.Helper()
	if _, err := os.Stat(b.spec.Dir); !errors.Is(err, os.ErrNotExist) {
		b.Errorf("the machine's folder is still there: %v", err)
	}
}
