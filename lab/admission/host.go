//go:build linux

package admission

import (
	"context"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"time"

	"amberlab/lab/home"
	"amberlab/lab/image"
	"amberlab/lab/template"
	"amberlab/replay/evidence"
	"amberlab/scenarios"
)

const (
	maxLabels, maxLabelKey, maxLabelValue = 64, 128, 1024
	// weighEvery is how often a live run's folder is held to the policy.
	weighEvery = 2 * time.Second
)

// CheckLabels says whether a run may have these labels.
func CheckLabels(labels map[string]string) error {
	for key, value := range labels {
		if len(labels) > maxLabels || key == "" || strings.Contains(key, "=") || len(key) > maxLabelKey || len(value) > maxLabelValue {
			return fmt.Errorf("the labels do not fit (give up to %d, each with a key of 1 to %d bytes and no =, and a value of up to %d)", maxLabels, maxLabelKey, maxLabelValue)
		}
	}
	return nil
}

// CheckTemplates keeps requests from filling the disk with a template for each size of machine.
func (p *Policy) CheckTemplates(h home.Home, s *scenarios.Scenario) error {
	type variant struct {
		name  string
		shape template.Shape
	}
	all, err := template.List(h)
	// The built-in templates share one count, and each other has its own.
	pools := map[string]map[variant]bool{}
	poolOf := func(name string) map[variant]bool {
		if image.IsBuiltin(name) {
			name = image.Base
		}
		if pools[name] == nil {
			pools[name] = map[variant]bool{}
		}
		return pools[name]
	}
	for _, t := range all {
		poolOf(t.Name)[variant{t.Name, t.Shape}] = true
	}
	for _, m := range s.AllMachines() {
		wanted, known := variant{m.Template, template.ShapeFor(m.Limits)}, poolOf(m.Template)
		if err == nil && len(known) >= p.Templates && !known[wanted] {
			return Refusal{s.Errorf(m.Key("limits"), "these cpus, memory and disk need a new template, and this lab's policy allows %d (use the limits of an earlier run, or ask an operator)", p.Templates)}
		}
		known[wanted] = true
	}
	return err
}

// Weigh calls stop if a run's evidence outgrows the policy before ctx ends.
func (p *Policy) Weigh(ctx context.Context, folder evidence.Folder, stop func(why error)) {
	for {
		var total int64
		_ = filepath.WalkDir(string(folder), func(_ string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				if info, err := entry.Info(); err == nil { // drafts come and go
					total += info.Size()
				}
			}
			return nil
		})
		if total > p.Evidence {
			stop(fmt.Errorf("its evidence outgrew the %s that this lab's policy allows", size(p.Evidence)))
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(weighEvery):
		}
	}
}
