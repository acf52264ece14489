package store

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"slices"

	"amberlab/lab/home"
	"amberlab/lab/template"
	"amberlab/replay/bundle"
	"amberlab/replay/evidence"
	"amberlab/replay/withhold"
)

func runKey(id string) string      { return "runs/" + id + bundle.Extension(false) }
func templateKey(id string) string { return "templates/" + id + bundle.Extension(false) }

// RunURL is where a run's bundle is, or will be.
func (b *Bucket) RunURL(id string) string { return b.URL + "/" + runKey(id) }

// SendRun stores a sealed run as a bundle, after any template that its machines need.
func (b *Bucket) SendRun(ctx context.Context, h home.Home, run evidence.Folder) error {
	machines, err := run.KeptMachines()
	if err != nil {
		return err
	}
	for _, machine := range machines {
		err := b.sendOnce(ctx, templateKey(machine.TemplateID), func(to io.Writer) error {
			t, err := template.Of(machine, h)
			if err != nil {
				return err
			}
			return bundle.WriteFolder(ctx, to, t.Paths())
		})
		if err != nil {
			return err
		}
	}
	return b.sendOnce(ctx, runKey(run.ID()), func(to io.Writer) error {
		plan, err := withhold.Whole(run)
		if err != nil {
			return err
		}
		return bundle.Write(ctx, to, bundle.Source{ID: run.ID(), Run: plan.Files}, nil)
	})
}

// FetchRun writes a run's bundle of up to limit bytes, unchecked.
func (b *Bucket) FetchRun(ctx context.Context, id string, to io.Writer, limit int64) error {
	return b.receive(ctx, runKey(id), func(from io.Reader) error { return copyUpTo(to, from, limit) })
}

// Lacks returns the kept machines of a run whose templates are not in the home.
func Lacks(h home.Home, run evidence.Folder) ([]evidence.Machine, error) {
	machines, err := run.KeptMachines()
	if err != nil {
		return nil, err
	}
	all, err := template.All(h)
	return slices.DeleteFunc(machines, func(m evidence.Machine) bool {
		return slices.ContainsFunc(all, func(t *template.Template) bool { return t.ID == m.TemplateID })
	}), err
}

// FetchTemplate adds a machine's template to the home, for replay.
func (b *Bucket) FetchTemplate(ctx context.Context, h home.Home, machine evidence.Machine) error {
	return b.fetchFolder(ctx, h, templateKey(machine.TemplateID), func(dir string) error {
		t, err := template.Unpacked(dir, machine)
		if err != nil {
			return err
		}
		return template.Adopt(ctx, h, []*template.Template{t}, func() error { return nil })
	})
}

// fetchFolder gives take a folder on the home's file system, which it may move.
func (b *Bucket) fetchFolder(ctx context.Context, h home.Home, key string, take func(dir string) error) error {
	work, err := h.NewScratch(ctx, "fetch")
	if err != nil {
		return err
	}
	defer work.Close()
	dir := filepath.Join(work.Dir, "fetched")
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	room, err := evidence.Room(dir)
	if err != nil {
		return err
	}
	return b.receive(ctx, key, func(from io.Reader) error {
		if err := bundle.UnpackFolder(ctx, from, dir, room); err != nil {
			return err
		}
		return take(dir)
	})
}
