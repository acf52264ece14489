//go:build linux

// Package gc removes the runs and templates that a home no longer needs.
//
// When in doubt it keeps. A run that was frozen goes only if it is named or has
// the verdict that was asked for, and a template only if no run that stays needs it.
package gc

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"amberlab/lab/home"
	"amberlab/lab/sandbox"
	"amberlab/lab/template"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/replay/triage"
)

// Options choose the runs to remove: those that are Named, or else those that
// meet all the rest.
type Options struct {
	Named []evidence.Folder
	// Verdicts, unless empty, takes only the runs with one of them, frozen or not.
	Verdicts  []string
	Labels    map[string]string
	OlderThan time.Duration
	// Hold, if not nil, gives the reason for a run to stay though it is chosen, or "".
	Hold func(id string) string

	resting map[string]sandbox.Info
}

// Item is a run or a template, and what is to become of it.
type Item struct {
	// Kind is "run" or "template".
	Kind   string `json:"kind"`
	ID     string `json:"id"`
	Remove bool   `json:"remove"`
	Why    string `json:"why"`
	// Size is the room that removing it frees.
	Size int64 `json:"size"`

	run      evidence.Folder
	parent   string
	template *template.Template
}

// Plan says what is to become of every run, and then of every template.
func Plan(h home.Home, o Options) ([]*Item, error) {
	runs, err := evidence.List(h.Runs())
	if err != nil {
		return nil, err
	}
	if o.resting, err = sandbox.Resting(h); err != nil {
		return nil, fmt.Errorf("%w (a paused sandbox may need any run, so mend or remove that file)", err)
	}
	items, byID := []*Item{}, map[string]*Item{}
	for _, run := range runs {
		item := &Item{Kind: "run", ID: run.ID(), run: run}
		if item.Remove, item.Why = o.judge(item); item.Remove && o.Hold != nil {
			if why := o.Hold(item.ID); why != "" {
				item.Remove, item.Why = false, why
			}
		}
		items, byID[item.ID] = append(items, item), item
	}
	sweep := len(o.Named)+len(o.Verdicts) == 0
	if sweep {
		// Newest first, so that a parent which stays keeps its own.
		for _, item := range slices.Backward(items) {
			if parent := byID[item.parent]; !item.Remove && parent != nil && parent.Remove {
				parent.Remove, parent.Why = false, "run "+item.ID+" goes on from it"
			}
		}
	}
	templates, err := planTemplates(h, items, sweep && len(o.Labels) == 0)
	items = append(items, templates...)
	for _, item := range items {
		if item.Remove && item.template != nil {
			item.Size = sizeOf(item.template.Dir)
		} else if item.Remove {
			item.Size = sizeOf(string(item.run))
		}
	}
	return items, err
}

func (o Options) judge(item *Item) (remove bool, why string) {
	run, box := item.run, o.resting[item.ID]
	if box.State == sandbox.Paused {
		return false, "the sandbox " + box.ID + " is paused in it"
	} else if len(o.Named) > 0 {
		if !slices.Contains(o.Named, run) {
			return false, "it was not named"
		}
		return true, "it was named"
	}
	result, err := run.Result()
	seal, unsealed := os.Stat(run.Path(evidence.ManifestFile))
	if err != nil {
		return false, "it cannot be read: " + err.Error()
	}
	switch item.parent = result.Parent; {
	case unsealed != nil:
		return false, "it has not ended"
	case !triage.HasLabels(result, o.Labels):
		return false, "it lacks a label"
	// An imported run is as old as its copy here.
	case o.OlderThan > 0 && time.Since(seal.ModTime()) < o.OlderThan:
		return false, "it is not old enough"
	}
	if len(o.Verdicts) > 0 {
		word, err := triage.Settled(run, result)
		if err != nil {
			return false, "its verdicts cannot be read: " + err.Error()
		} else if !slices.Contains(o.Verdicts, word) {
			return false, "it has no such verdict"
		}
		return true, "its verdict is " + word
	}
	has := func(name string) bool {
		_, err := os.Lstat(run.Path(name))
		return !errors.Is(err, fs.ErrNotExist)
	}
	switch paused := sandbox.WasPaused(result); {
	case result.Outcome == event.OutcomeFrozen || result.Freezer() != nil || box.State == sandbox.Frozen || has(evidence.SnapshotDir) && !paused:
		return false, "it was frozen"
	case slices.ContainsFunc(result.Findings, func(f event.Finding) bool { return f.WouldFreeze }):
		return false, "it would have been frozen"
	case has(evidence.AnnexDir):
		return false, "it has a verdict or another annex"
	}
	return true, "it is " + string(result.Outcome) + " and old enough"
}

// planTemplates removes only those that the removed runs needed, unless told to sweep.
func planTemplates(h home.Home, runs []*Item, sweep bool) ([]*Item, error) {
	all, err := template.All(h)
	if err != nil {
		return nil, err
	}
	needs, freed, unknown := map[string]string{}, map[string]bool{}, ""
	for _, item := range runs {
		machines, err := item.run.KeptMachines()
		if err != nil && !item.Remove {
			unknown = item.ID
		}
		for _, machine := range machines {
			if item.Remove {
				freed[machine.TemplateID] = true
			} else {
				needs[machine.TemplateID] = item.ID
			}
		}
	}
	var items []*Item
	for i, t := range all {
		replaced := slices.ContainsFunc(all[i+1:], func(newer *template.Template) bool {
			return newer.Name == t.Name && newer.Shape == t.Shape && newer.VMM.Name == t.VMM.Name
		})
		item := &Item{Kind: "template", ID: t.ShortID(), template: t}
		switch {
		case needs[t.ID] != "":
			item.Why = "run " + needs[t.ID] + " needs it"
		case unknown != "":
			item.Why = "run " + unknown + " cannot be read, and may need it"
		case !sweep && !freed[t.ID]:
			item.Why = "it was not asked for"
		case t.InUse():
			item.Why = "it is in use"
		case t.Imported:
			item.Remove, item.Why = true, "it was imported, and no run needs it"
		case replaced:
			item.Remove, item.Why = true, "a newer one replaces it, and no run needs it"
		default:
			item.Why = "new runs use it"
		}
		items = append(items, item)
	}
	return items, nil
}

// sizeOf leaves out the files that have another name elsewhere.
func sizeOf(dir string) (size int64) {
	_ = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error { // an estimate
		if err == nil && !info.IsDir() {
			if stat, ok := info.Sys().(*syscall.Stat_t); ok && stat.Nlink == 1 {
				size += stat.Blocks * 512
			}
		}
		return nil
	})
	return size
}

// Apply removes what a plan says to. An item that cannot be removed is changed to say why.
func Apply(ctx context.Context, h home.Home, items []*Item) error {
	if !slices.ContainsFunc(items, func(item *Item) bool { return item.Remove }) {
		return nil
	}
	// A run goes by way of a work folder, so that no crash leaves half of one.
	work, err := h.NewScratch(ctx, "gc")
	if err != nil {
		return err
	}
	var errs []error
	for _, item := range items {
		switch err = ctx.Err(); {
		case !item.Remove:
			continue
		case err != nil:
		case item.template != nil:
			err = template.Remove(ctx, h, item.template, false) // which looks again at what is needed
		default:
			err = removeRun(h, item.run, filepath.Join(work.Dir, rand.Text()))
		}
		if err != nil {
			item.Remove, item.Why, item.Size = false, err.Error(), 0
			errs = append(errs, fmt.Errorf("remove %s %s: %w", item.Kind, item.ID, err))
		}
	}
	return errors.Join(append(errs, work.Close())...)
}

func removeRun(h home.Home, run evidence.Folder, bin string) error {
	if h.Working(run.ID()) {
		return errors.New("it has not ended (wait for it, or freeze it)")
	}
	if err := os.Rename(string(run), bin); !errors.Is(err, syscall.EXDEV) {
		return err
	}
	return os.RemoveAll(string(run))
}
