//go:build linux

package builder

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"amberlab/envd/client"
	"amberlab/envd/wire"
	"amberlab/lab/drivers"
	"amberlab/lab/egress"
	"amberlab/lab/guestinit"
	"amberlab/lab/image"
	"amberlab/lab/image/rootfs"
	"amberlab/lab/preflight"
	"amberlab/lab/run"
	"amberlab/lab/template"
	"amberlab/replay/evidence"
	"amberlab/replay/restore"
	"amberlab/vmm"
	"amberlab/vmm/gateway"
	"amberlab/vmm/network"
)

const (
	// The gateway's authority is in files of its own, so that no step's layer has it.
	buildRoots    = "/etc/build-roots.crt"
	buildAptRoots = "/etc/apt/apt.conf.d/91roots"
)

// rootsVariables are those by which clients are told of roots.
var rootsVariables = []string{"SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "PIP_CERT", "NODE_EXTRA_CA_CERTS"}

// machine runs the steps of one stage. Its sensor is off, and it keeps no evidence.
type machine struct {
	of        *stage
	dir       string
	namespace *network.Namespace
	gateway   *gateway.Gateway
	guest     *restore.Guest
	console   *evidence.Buffer
	log       *stepLog
	phase     *egress.Phase
	// lent are the files that steps see and the image does not get, by path.
	lent map[string]*rootfs.Node
	// before is what the image had at those paths as the step began.
	before map[string]*rootfs.Node
	// has is what the guest's files are by now, and noting says that it has an index of them.
	has    *rootfs.Node
	noting bool
}

// driver does not fall back on QEMU where a run would not.
func (b *build) driver() (vmm.Driver, error) {
	if err := run.CheckVMM(b.Home, b.VMM); err != nil {
		return nil, err
	}
	return drivers.Open(b.Home, b.VMM)
}

func (b *build) stopMachine() error {
	m := b.machine
	if b.machine = nil; m == nil {
		return nil
	}
	var errs []error
	if m.gateway != nil {
		errs = append(errs, m.gateway.Close())
	}
	if m.guest != nil {
		errs = append(errs, m.guest.Close())
	}
	if m.namespace != nil {
		errs = append(errs, m.namespace.Close())
	}
	return errors.Join(append(errs, os.RemoveAll(m.dir))...)
}

// machineFor gives each stage a machine of its own, so that no step can reach into another's cache.
func (b *build) machineFor(s *stage) (*machine, error) {
	if b.machine != nil && b.machine.of == s {
		return b.machine, nil
	}
	if err := b.stopMachine(); err != nil {
		return nil, err
	}
	m := &machine{of: s, dir: filepath.Join(b.work.Dir, "files"), console: evidence.NewBuffer(16 << 10), log: &stepLog{to: b.Log, refused: map[string]bool{}}}
	b.machine = m
	var err error
	if m.phase, err = b.plan(debianSuite(s.tree)); err != nil {
		return nil, err
	}
	if err := b.boot(m); err != nil {
		return nil, err
	}
	return m, m.lend()
}

func (b *build) boot(m *machine) (err error) {
	shape := template.ShapeFor(b.Limits)
	if err := b.Home.Need(shape.Memory+2*spare, "a machine for the build"); err != nil {
		return err
	}
	base, err := b.stageFiles(m, shape)
	if err != nil {
		return err
	}
	free, err := b.Home.Free()
	if err != nil {
		return err
	}
	// What a step writes is stored again as its layer.
	shape.Disk = min(shape.Disk, max(free-shape.Memory-spare, spare)/2&^(1<<20-1))
	blank := filepath.Join(m.dir, "blank")
	if err := image.MakeScratchDisk(b.ctx, blank, shape.Disk, ""); err != nil {
		return err
	}
	if m.namespace, err = network.New(); err != nil {
		return err
	}
	if m.gateway, err = gateway.Start(m.namespace, gateway.Config{Sink: m.log.see, Judge: func(context.Context) error { return b.heedHold() }}); err != nil {
		return err
	}
	m.gateway.Limit(gateway.Limits(b.Network.Limits))
	if err := m.gateway.Apply(m.phase.Policy); err != nil {
		return err
	}
	report := preflight.Outside(m.namespace)
	if err := report.Err(); err != nil {
		return fmt.Errorf("the build's isolation does not hold, so nothing was run: %w", err)
	}
	b.logf("  Booting a machine on %s", base.Driver.Identity().Name)
	if m.guest, err = base.Boot(b.ctx, restore.Place{Dir: b.work.Machine(), Network: m.namespace, Console: m.console}, blank); err != nil {
		return m.failed(err)
	}
	envd := m.guest.Envd
	return m.failed(errors.Join(envd.Prepare(b.ctx, b.Limits.Memory, b.Limits.Processes), envd.Sense(b.ctx, wire.SenseNothing), envd.Thaw(b.ctx)))
}

// stageFiles returns what the machine boots: the disk of the stage's template if it has one, and else a new one.
func (b *build) stageFiles(m *machine, shape template.Shape) (base restore.Base, err error) {
	kernel, err := image.Find(b.Home)
	if err != nil {
		return base, err
	}
	base = restore.Base{CPUs: shape.CPUs, Memory: shape.Memory, Kernel: kernel.Kernel(), Initrd: filepath.Join(m.dir, "initrd"), RootDisk: filepath.Join(m.dir, "root")}
	if base.Driver, err = b.driver(); err != nil {
		return base, err
	}
	envd, err := guestinit.Binary()
	if err != nil {
		return base, err
	}
	if err := errors.Join(os.Mkdir(m.dir, 0o755), kernel.WriteInitrd(base.Initrd, envd, image.GuestModules)); err != nil {
		return base, err
	}
	if o := m.of.origin; o != nil {
		base.RootDisk = o.disk.Name()
		m.has, err = bootable(o.tree)
		return base, err
	}
	if m.has, err = bootable(m.of.tree); err != nil {
		return base, Mistake{err}
	}
	return base, errors.Join(b.writeDisk(m.has, base.RootDisk), evidence.Protect(base.RootDisk))
}

func (m *machine) lend() error {
	roots, err := m.of.tree.ReadFile(bundle)
	m.lent = map[string]*rootfs.Node{buildRoots: rootfs.File(0o644, roots+"\n"+string(m.gateway.Authority()))}
	if m.of.tree.Stat(filepath.Dir(buildAptRoots)).IsDir() {
		m.lent[buildAptRoots] = rootfs.File(0o644, fmt.Sprintf("Acquire::https::CaInfo %q;\n", buildRoots))
	}
	for _, file := range m.phase.Files {
		m.lent[file.Path] = rootfs.File(file.Mode, string(file.Content))
	}
	return err
}

// failed adds the console to an error of the machine's own.
func (m *machine) failed(err error) error {
	if err == nil {
		return nil
	} else if _, refused := errors.AsType[*client.GuestError](err); refused {
		return Mistake{fmt.Errorf("%s", printable(err.Error()))}
	}
	return fmt.Errorf("%w\nThe guest's console:\n%s", err, printable(m.console.String()))
}

// show makes the guest's files those of a tree, with the lent ones.
func (m *machine) show(ctx context.Context, tree *rootfs.Node) error {
	want, err := bootable(tree)
	for _, name := range slices.Sorted(maps.Keys(m.lent)) {
		if err == nil {
			err = want.Put(name, m.lent[name])
		}
	}
	if err != nil {
		return Mistake{err}
	} else if m.noting && rootfs.Same(m.has, want) {
		return nil
	}
	r, w := io.Pipe()
	defer r.Close()
	go func(from *rootfs.Node) { w.CloseWithError(rootfs.WriteChanges(w, from, want)) }(m.has)
	m.has, m.noting = want, true
	return m.failed(m.guest.Envd.TakeLayer(ctx, r))
}

// env lays the network's variables under the image's, but for those of the roots.
func (m *machine) env(own []string) []string {
	env := slices.Concat(m.phase.Env, own)
	for _, name := range rootsVariables {
		env = append(env, name+"="+buildRoots)
	}
	return env
}
