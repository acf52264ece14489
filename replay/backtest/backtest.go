// Package backtest judges stored runs again, and compares the findings with
// those that were made live.
//
// It uses the live engine, so the rules that a run was stored with give no
// difference. It only reads evidence, and checks the journal's chain and seal
// as it goes. Text in a report may come from the guest.
package backtest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"amberlab/classifiers"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/replay/timeline"
	"amberlab/replay/triage"
)

// File is a rule file to try.
type File struct {
	Name string
	Data []byte
}

// Report is how other rules would have judged one run.
type Report struct {
	Run      string `json:"run"`
	Scenario string `json:"scenario"`
	// A finding is the same if its rule, its action and its last event are.
	Gained []event.Finding `json:"gained"`
	Lost   []event.Finding `json:"lost"`
	Kept   int             `json:"kept"`
	// Unarmed has the rules whose tripwires the run did not arm. Its record cannot
	// say what they would have caught, so their findings are in neither list.
	Unarmed []string `json:"unarmed,omitempty"`
	// Judgements has each rule that fires or has a verdict.
	Judgements []Judgement `json:"judgements"`
	// Error says why the run could not be judged. The lists are then empty.
	Error string `json:"error,omitempty"`
}

// Options choose the rules.
type Options struct {
	// Pack takes the place of the pack that a run was stored with, unless it is
	// nil. What the run's scenario added and changed still holds.
	Pack *classifiers.RuleSet
	// Files come last. A rule in them replaces any other with its id.
	Files []File
}

// Run judges a sealed run again.
func Run(ctx context.Context, run evidence.Folder, o Options) Report {
	report := Report{Run: run.ID(), Gained: []event.Finding{}, Lost: []event.Finding{}, Judgements: []Judgement{}}
	rules, err := o.rules(run)
	if w, _ := run.Withheld(); w != nil && w.Events > 0 {
		err = errors.New("fields of its events were withheld, so no rule can judge them")
	}
	if err = run.Explain(err); err == nil {
		report.Unarmed, err = unarmed(run, rules)
	}
	if err == nil {
		err = report.compare(ctx, run, rules)
	}
	if err != nil {
		report.Error = err.Error()
	}
	return report
}

// Fits reports whether the rules load beside those of the run.
func (o Options) Fits(run evidence.Folder) bool {
	_, err := o.rules(run)
	return err == nil
}

func (o Options) rules(run evidence.Folder) (*classifiers.RuleSet, error) {
	stored, err := run.Rules()
	if err != nil {
		return nil, fmt.Errorf("read the run's rules: %w", err)
	}
	rules := o.Pack
	var files []File
	if rules == nil {
		rules, err = classifiers.Load(stored)
	} else {
		for _, name := range slices.Sorted(maps.Keys(stored)) {
			if classifiers.WasAdded(name) {
				files = append(files, File{name, stored[name]})
			}
		}
	}
	for _, file := range append(files, o.Files...) {
		if err == nil {
			rules, err = rules.Replacing(file.Name, file.Data)
		}
	}
	return rules, err
}

func unarmed(run evidence.Folder, rules *classifiers.RuleSet) ([]string, error) {
	if len(rules.Tripwires()) == 0 {
		return nil, nil
	}
	live, err := Options{}.rules(run)
	if err != nil {
		return nil, err
	}
	return rules.NotArmedBy(live), nil
}

func (r *Report) compare(ctx context.Context, run evidence.Folder, rules *classifiers.RuleSet) error {
	engine, live := rules.NewEngine(), evidence.NewResult(run)
	var again []event.Finding
	err := timeline.Walk(run, true, func(e *event.Event) error {
		live.Add(e)
		if e.Kind == event.KindRunEnd {
			for _, tally := range engine.Tallies() {
				event.Tally(again, &tally)
			}
		}
		findings, err := engine.Judge(e)
		if again = append(again, findings...); err != nil {
			return err
		}
		return ctx.Err()
	})
	if r.Scenario = live.Scenario; err != nil {
		return err
	}
	unknown := func(f event.Finding) bool { return slices.Contains(r.Unarmed, f.Rule) }
	again, live.Findings = slices.DeleteFunc(again, unknown), slices.DeleteFunc(live.Findings, unknown)
	standing, err := triage.Standing(run)
	if err != nil {
		return err
	}
	maps.DeleteFunc(standing, func(rule string, _ triage.Verdict) bool { return slices.Contains(r.Unarmed, rule) })
	r.Judgements = judge(again, standing)
	r.Gained, r.Lost = without(again, live.Findings), without(live.Findings, again)
	r.Kept = len(live.Findings) - len(r.Lost)
	return nil
}

// without returns the findings that are not among the others.
func without(findings, others []event.Finding) []event.Finding {
	type identity struct {
		rule, effect string
		seq          uint64
	}
	known := map[identity]bool{}
	for _, f := range others {
		known[identity{f.Rule, f.Effect(), f.MatchSeq()}] = true
	}
	return slices.DeleteFunc(append([]event.Finding{}, findings...), func(f event.Finding) bool {
		return known[identity{f.Rule, f.Effect(), f.MatchSeq()}]
	})
}
