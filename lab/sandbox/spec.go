//go:build linux

package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"amberlab/lab/admission"
	"amberlab/lab/run"
	"amberlab/monitor/event"
	"amberlab/scenarios"
)

const (
	maxTTL  Seconds = 30 * 24 * 3600
	maxWait Seconds = 3600
	// maxName bounds a name of any kind, and maxEnv a set of variables.
	maxName = 256
	maxEnv  = 512 << 10
)

func (s Seconds) check(name string, most Seconds) error {
	if s >= 0 && s <= most {
		return nil
	}
	return errorf(ErrInvalid, "%s cannot be %v (give 0 to %.0f seconds)", name, s, most)
}

func (h *Host) checkTTL(ttl Seconds) error {
	if err := ttl.check("ttl", maxTTL); err != nil || ttl.Duration() <= h.Policy.Limits.Time {
		return err
	}
	return errorf(ErrPolicy, "the ttl is %s, and this lab's policy allows %s (lower it and renew it in time, or ask an operator to raise limits.time)", ttl.Duration(), h.Policy.Limits.Time)
}

func (h *Host) usualTTL() Seconds { return Seconds(min(DefaultTTL, h.Policy.Limits.Time).Seconds()) }

func checkLabels(labels map[string]string) error {
	if err := admission.CheckLabels(labels); err != nil {
		return errorf(ErrInvalid, "%v", err)
	}
	return nil
}

func checkEnv(env map[string]string) error {
	size := 0
	for name, value := range env {
		if name == "" || strings.ContainsAny(name, "=\x00") || strings.Contains(value, "\x00") {
			return errorf(ErrInvalid, "%.40q cannot be a variable (give a name with no =, and no zero byte in it or its value)", name)
		} else if size += len(name) + len(value) + 8; size > maxEnv {
			return errorf(ErrInvalid, "env is over the limit of %d KiB (put some of it in a file)", maxEnv>>10)
		}
	}
	return nil
}

func variables(env map[string]string) (all []string) {
	for _, name := range slices.Sorted(maps.Keys(env)) {
		all = append(all, name+"="+env[name])
	}
	return all
}

func (spec *Spec) check() error {
	plain := spec.Template != "" || len(spec.Allow) > 0 || spec.CPUs != 0 || spec.Memory != 0
	switch {
	case plain && spec.Scenario+spec.Name != "", spec.Scenario != "" && spec.Name != "", spec.Scenario == "" && len(spec.Files) > 0:
		return errorf(ErrInvalid, "the sandbox is described twice (give one of: template, allow, cpus and memory; a scenario with its files; or a built-in one's name)")
	case max(len(spec.File), len(spec.Name), len(spec.Template)) > maxName:
		return errorf(ErrInvalid, "the file, the name or the template is longer than %d bytes (shorten it)", maxName)
	}
	return cmp.Or(spec.Idle.check("idle", maxTTL), spec.Wait.check("wait", maxWait), checkLabels(spec.Labels), checkEnv(spec.Env))
}

// plain returns the scenario of a sandbox that has none.
func (spec *Spec) plain() string {
	text := fmt.Sprintf("name: sandbox\ntemplate: %+q\n", cmp.Or(spec.Template, "base"))
	if spec.CPUs != 0 || spec.Memory != 0 {
		text += "limits:\n"
	}
	if spec.CPUs != 0 {
		text += fmt.Sprintf("  cpus: %d\n", spec.CPUs)
	}
	if spec.Memory != 0 {
		text += fmt.Sprintf("  memory: %dMiB\n", spec.Memory>>20+min(1, spec.Memory&(1<<20-1)))
	}
	if len(spec.Allow) > 0 {
		text += "network:\n  mode: allowlist\n  allow:\n"
	}
	for _, entry := range spec.Allow {
		text += "    - " + strconv.QuoteToASCII(entry) + "\n"
	}
	return text
}

// scenarioOf returns the scenario that was asked for, if the policy allows it.
func (h *Host) scenarioOf(ctx context.Context, spec *Spec) (s *scenarios.Scenario, err error) {
	switch {
	case spec.Name != "":
		if s, err = scenarios.Builtin(spec.Name); err == nil {
			s, err = scenarios.ParseDriven(s.File, s.Source, "")
		}
	case spec.Scenario == "":
		s, err = scenarios.ParseDriven("sandbox", []byte(spec.plain()), "")
	default:
		scratch, failed := h.Home.NewScratch(ctx, "upload")
		if failed != nil {
			return nil, failed
		}
		defer scratch.Close()
		// The work folder has names of its own.
		dir := filepath.Join(scratch.Dir, "sent")
		if err := os.Mkdir(dir, 0o700); err != nil {
			return nil, err
		}
		s, err = admission.ParseDriven(cmp.Or(spec.File, "scenario.yaml"), []byte(spec.Scenario), spec.Files, dir)
	}
	if err != nil && !is[admission.Refusal](err) {
		return nil, errorf(ErrBadScenario, "%v", err)
	} else if err != nil {
		return nil, classify(err)
	}
	if s, err = run.WithImages(h.Home, s); err != nil {
		return nil, classify(err)
	}
	return s, classify(cmp.Or(h.Policy.Check(s), run.Check(s, ""), h.Policy.CheckTemplates(h.Home, s)))
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

// classify gives its kind to an error that kept a run from starting.
func classify(err error) error {
	switch {
	case is[admission.Refusal](err):
		return errorf(ErrPolicy, "%v", err)
	case is[run.ScenarioError](err):
		return errorf(ErrBadScenario, "%v", err)
	case is[run.Refusal](err):
		return errorf(ErrConflict, "%v", err)
	case err != nil && strings.Contains(err.Error(), "not enough disk space"):
		return errorf(ErrFull, "%v", err)
	}
	return err
}

// describe returns the parts of an Info that follow from a scenario.
func describe(s *scenarios.Scenario) Info {
	info := Info{Template: s.Template}
	for _, m := range s.AllMachines() {
		info.Machines = append(info.Machines, Machine{m.Name, m.Template, m.User, m.Limits.CPUs, m.Limits.Memory, m.Limits.Disk})
	}
	for _, entry := range s.Network.Phases[event.PhaseAgent].Allow {
		if name := cmp.Or(entry.Preset, entry.Host); !slices.Contains(info.Allow, name) {
			info.Allow = append(info.Allow, name)
		}
	}
	return info
}
