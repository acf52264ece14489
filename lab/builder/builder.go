//go:build linux

// Package builder makes images of the user's own: from a container image, a
// Dockerfile or a list of packages.
//
// All three are hostile. The host only ever copies their files. Each RUN step is
// executed in a throwaway VM whose only way out is a gateway, and comes back as a
// layer that is as hostile as an image's. Layers and steps are cached in the home.
package builder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"amberlab/lab/home"
	"amberlab/lab/image"
	"amberlab/lab/image/oci"
	"amberlab/lab/image/rootfs"
	"amberlab/scenarios"
)

const (
	defaultReadyWithin = 60
	maxReadyWithin     = 3600
	maxCommand         = 32 << 10
	// drawnPrefix starts each name that is drawn from what was built, and no other.
	drawnPrefix = "img-"
)

// Request says what to build. It has a Dockerfile, or else an Image, Packages or both.
type Request struct {
	// Name, if empty, is drawn from what was built.
	Name string
	// Image is a name, as after FROM, unless Local is set.
	Image      string
	Local      *oci.Source
	Packages   Packages
	Dockerfile *Dockerfile
	Service    image.Service
	// Refresh pulls every image and runs every step again.
	Refresh bool
}

// Options say where and for whom.
type Options struct {
	Home home.Home
	VMM  string
	// Owner, unless empty, names the API key that asks. It may use only the images that the operator grants.
	Owner string
	// May, unless nil, can refuse the name, given the images that there are.
	May func(name string, others []*image.Custom) error
	// Limits are those of the machine that runs the steps. Time is the whole build's.
	Limits  scenarios.Limits
	Network Network
	// Variants are the machines to make templates of before the image gets its name, so that one that does not start replaces nothing.
	Variants []scenarios.Limits
	// Log gets the progress and the steps' output, with controls escaped.
	Log io.Writer
}

// DefaultLimits are for a build that names none.
func DefaultLimits() scenarios.Limits {
	return scenarios.Limits{Time: 2 * time.Hour, CPUs: min(runtime.NumCPU(), 4), Memory: 2 << 30, Disk: 16 << 30, Processes: 4096}
}

// Mistake says that the request cannot be built as it is written.
type Mistake struct{ error }

// Refusal says that it asks for an image that the operator has not granted.
type Refusal struct{ error }

func mistakef(format string, args ...any) error { return Mistake{fmt.Errorf(format, args...)} }

// NamesFile is where the operator maps images' names.
func NamesFile(h home.Home) string { return filepath.Join(string(h), "images.yaml") }

// Check returns the Mistakes that can be told without building.
func (r *Request) Check() error {
	hasImage, service := r.Image != "" || r.Local != nil, r.Service
	switch {
	case r.Dockerfile != nil && (hasImage || !r.Packages.empty()):
		return mistakef("a Dockerfile names its own image and packages (leave those out)")
	case r.Dockerfile == nil && !hasImage && r.Packages.empty():
		return mistakef("say what to build (give an image, a Dockerfile or packages)")
	case strings.HasPrefix(r.Name, drawnPrefix):
		return mistakef("a name that starts with %s is the lab's to give (choose another, or leave it out)", drawnPrefix)
	case service.ReadyWithin < 0 || service.ReadyWithin > maxReadyWithin || service.ReadyWithin > 0 && service.Ready == "":
		return mistakef("the time to get ready needs a readiness check, and is at most an hour (correct it, or leave it out)")
	case len(service.Start+service.Ready) > maxCommand || strings.Contains(service.Start+service.Ready, "\x00"):
		return mistakef("the start command or the readiness check is too long, or holds a NUL (put it in a script in the image)")
	}
	if err := image.CheckName(r.Name); err != nil && r.Name != "" {
		return Mistake{err}
	}
	if r.Dockerfile != nil {
		_, err := r.Dockerfile.parse()
		return err
	}
	return r.Packages.check()
}

// build is one under way.
type build struct {
	Options
	ctx  context.Context
	stop context.CancelCauseFunc
	// hold is the stamp of the last order to freeze all, as the build began.
	hold string
	// memory is what the layers' entries may yet take.
	memory  int64
	refresh bool
	names   *oci.Names
	work    *home.Work
	cache   *cache
	// machine is nil until a step has to be run.
	machine *machine
	// disks are those of the templates that trees have been read from.
	disks []*os.File
}

// Build makes the image, or finds it made, and gives it its name.
func Build(ctx context.Context, r Request, o Options) (*Built, error) {
	if err := r.Check(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, o.Limits.Time, mistakef("the build took more than %s (allow it more time)", o.Limits.Time))
	defer cancel()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	b := &build{Options: o, ctx: ctx, stop: stop, hold: lastHold(o.Home), memory: rootfs.MaxMemory, refresh: r.Refresh}
	go b.watchHold()
	defer b.close()
	if err := b.open(); err != nil {
		return nil, err
	}
	if r.Name != "" {
		if err := b.mayName(r.Name); err != nil {
			return nil, err
		}
	}
	var last *stage
	var err error
	if r.Dockerfile != nil {
		last, err = b.dockerfile(r.Dockerfile)
	} else if last, err = b.first(r); err == nil {
		err = b.install(last, r.Packages)
	}
	if err = errors.Join(err, b.stopMachine()); err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	built, err := b.save(last, r)
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	return built, nil
}

func (b *build) open() (err error) {
	if _, err := image.Find(b.Home); err != nil {
		return fmt.Errorf("every template boots the kernel of base: %w (run `%s`)", err, image.BuildCommand(image.Base))
	}
	if b.names, err = oci.LoadNames(NamesFile(b.Home)); err != nil {
		return Mistake{err}
	}
	if b.work, err = b.Home.NewScratch(b.ctx, "build"); err != nil {
		return err
	}
	b.cache, err = openCache(b.ctx, b.Home, b.work.Dir, b.names.MaxSize)
	return err
}

func (b *build) close() {
	for _, disk := range b.disks {
		_ = disk.Close()
	}
	if b.cache != nil {
		_ = b.cache.lock.Close()
	}
	if b.work != nil {
		_ = b.work.Close() // what is left is reclaimed later
	}
}

func (b *build) logf(format string, args ...any) {
	fmt.Fprintln(b.Log, printable(fmt.Sprintf(format, args...)))
}

func (b *build) first(r Request) (*stage, error) {
	if r.Local != nil {
		b.logf("FROM %s", r.Local)
		return b.pull(*r.Local)
	}
	name := cmp.Or(r.Image, image.Base)
	b.logf("FROM %s", name)
	return b.from(name)
}

func (r *Request) source() string {
	if r.Dockerfile != nil {
		return r.Dockerfile.Name
	}
	source := cmp.Or(r.Image, image.Base)
	if r.Local != nil {
		source = r.Local.Path
	}
	if all := slices.Concat(r.Packages.Apt, r.Packages.Pip, r.Packages.Npm); len(all) > 0 {
		source += " with " + strings.Join(all, ", ")
	}
	return source
}
