//go:build linux

package template

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"amberlab/envd/client"
	"amberlab/lab/guestinit"
	"amberlab/lab/home"
	"amberlab/lab/image"
	"amberlab/lab/progress"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/replay/restore"
	"amberlab/vmm"
	"amberlab/vmm/network"
	"amberlab/vmm/sparse"
)

// Steps is how many steps Ensure reports when it builds.
const Steps = 2

const (
	bootStep = "Boot the guest on "
	saveStep = "Save it as a template"
)

// SkipSteps reports those steps for a template that was there already.
func SkipSteps(steps *progress.Steps, driver vmm.Driver) {
	steps.Skip(bootStep+driver.Identity().Name, "cached")
	steps.Skip(saveStep, "cached")
}

// recipe changes whenever the same inputs would give another machine: the
// devices, the guest's addresses, or what is done before it is saved.
const recipe = 2

// Order is what to make a template of.
type Order struct {
	Image  *image.Image
	Driver vmm.Driver
	Shape  Shape
}

func (o Order) key() (string, error) {
	envd, err := guestinit.Hash()
	parts := []any{
		recipe, o.Image.KernelHash, o.Image.RootHash, image.GuestModules, envd, restore.KernelArgs, o.Driver.Identity(), o.Shape,
	}
	if config := o.Image.Config(); config != nil {
		parts = append(parts, o.Image.Name, config)
	}
	return hashOf(parts), err
}

// Ensure returns the template for an order, and says whether it had to be built.
func Ensure(ctx context.Context, h home.Home, order Order, steps *progress.Steps) (t *Template, built bool, err error) {
	key, err := order.key()
	if err != nil {
		return nil, false, err
	}
	cached := func() (*Template, error) { return find(h, func(t *Template) bool { return t.Key == key }) }
	if t, err := cached(); t != nil || err != nil {
		return t, false, err
	}
	// A user's image may take long to get ready, which must not hold up the other templates.
	turn := h.Templates()
	if order.Image.Custom != nil {
		turn = order.Image.RootDisk()
	}
	lock, err := home.Lock(ctx, turn, unix.LOCK_EX)
	if err != nil {
		return nil, false, err
	}
	defer lock.Close()
	if t, err := cached(); t != nil || err != nil {
		return t, false, err
	}
	if err := h.Need(order.Shape.Memory+256<<20, "building a template"); err != nil {
		return nil, false, err
	}
	work, err := h.NewScratch(ctx, "template")
	if err != nil {
		return nil, false, err
	}
	defer work.Close()
	t = &Template{
		Format: format, Name: order.Image.Name, Key: key, Created: time.Now().UTC(), Shape: order.Shape,
		VMM: order.Driver.Identity(), GuestKernel: order.Image.KernelRelease, Config: order.Image.Config(), Dir: filepath.Join(work.Dir, "template"),
	}
	if err := t.build(ctx, order, work, steps); err != nil {
		return nil, false, fmt.Errorf("build template %s: %w", t.Name, err)
	}
	final := filepath.Join(h.Templates(), t.Name+"-"+t.ShortID())
	err = os.Rename(t.Dir, final)
	t.Dir = final
	return t, true, err
}

func (t *Template) build(ctx context.Context, order Order, work *home.Work, steps *progress.Steps) error {
	namespace, err := network.New()
	if err != nil {
		return err
	}
	defer namespace.Close()
	var guest *restore.Guest
	err = steps.Do(bootStep+t.VMM.Name, func() error {
		blank := filepath.Join(work.Dir, "blank")
		if err := errors.Join(t.stage(order.Image), image.MakeScratchDisk(ctx, blank, t.Disk, "")); err != nil {
			return err
		}
		console := evidence.NewBuffer(16 << 10)
		if guest, err = t.Base(order.Driver).Boot(ctx, restore.Place{Dir: work.Machine(), Network: namespace, Console: console}, blank); err != nil {
			return fmt.Errorf("%w\nThe guest's console:\n%s", err, event.PrintableLines(console.String()))
		}
		return nil
	})
	if err != nil {
		return err
	}
	defer guest.Close()
	return steps.Do(saveStep, func() error {
		limit, ready := 10*time.Minute, warmUp
		if t.Config != nil {
			limit, ready = limit+time.Duration(t.Config.ReadyWithin)*time.Second, t.startService
		}
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		if err := ready(ctx, guest.Envd); err != nil {
			return err
		}
		if err := t.save(ctx, guest.Machine); err != nil {
			return err
		}
		return t.seal(order.Image)
	})
}

// stage gives the template its own names for all that the machine reads, so
// that it outlasts its image.
func (t *Template) stage(from *image.Image) error {
	envd, err := guestinit.Binary()
	if err != nil {
		return err
	}
	return errors.Join(
		os.Mkdir(t.Dir, 0o755),
		sparse.Link(t.path(kernelFile), from.Kernel()),
		sparse.Link(t.path(rootFile), from.RootDisk()),
		from.WriteInitrd(t.path(initrdFile), envd, image.GuestModules),
	)
}

// warmUp proves that commands run, and leaves a shell in the page cache.
func warmUp(ctx context.Context, envd *client.Client) error {
	if err := envd.Thaw(ctx); err != nil {
		return err
	}
	result, err := envd.Exec(ctx, client.Command{Args: []string{"/bin/bash", "-c", "cat /dev/null && ls / >/dev/null"}, User: "agent"})
	if err == nil && result.Exit != 0 {
		err = fmt.Errorf("a first command ended with status %d", result.Exit)
	}
	if err != nil {
		return err
	}
	return envd.KillWorkload(ctx)
}

func (t *Template) save(ctx context.Context, machine vmm.Machine) error {
	if err := machine.Pause(ctx); err != nil {
		return err
	}
	saved, err := machine.Save(ctx, vmm.Whole)
	if err != nil {
		return err
	}
	defer saved.Close()
	return saved.CopyTo(t.Snapshot())
}

func (t *Template) seal(from *image.Image) error {
	t.Files = map[string]string{kernelFile: from.KernelHash, rootFile: from.RootHash}
	for _, name := range files {
		if t.Files[name] != "" {
			continue
		}
		hash, err := sparse.Hash(t.path(name))
		if err := errors.Join(err, evidence.Protect(t.path(name))); err != nil {
			return err
		}
		t.Files[name] = hash
	}
	t.ID = hashOf(t.Files)
	return evidence.WriteJSON(t.path(manifestFile), t)
}

// IsOf reports whether the template was made of an image as that is now.
func (t *Template) IsOf(i *image.Image) bool {
	return t.Name == i.Name && t.Files[rootFile] == i.RootHash && hashOf(t.Config) == hashOf(i.Config())
}
