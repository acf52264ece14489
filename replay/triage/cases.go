package triage

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"amberlab/monitor/event"
	"amberlab/monitor/journal"
	"amberlab/replay/evidence"
	"amberlab/replay/timeline"
)

// Case is a run that was frozen, or would have been if it were not observed.
type Case struct {
	Run      string            `json:"run"`
	Scenario string            `json:"scenario"`
	Outcome  event.Outcome     `json:"outcome"`
	Labels   map[string]string `json:"labels"`
	Started  time.Time         `json:"started"`
	Finding  event.Finding     `json:"finding"`
	// Command is that of the process which acted, or else that of the step.
	Command string `json:"command"`
	// Led tells what led to the finding: the step, the programs that ran, and the acts.
	Led     []Line   `json:"led"`
	Verdict *Verdict `json:"verdict"`
}

// Line is one event, in words.
type Line struct {
	Seq  uint64     `json:"seq"`
	Kind event.Kind `json:"kind"`
	Text string     `json:"text"`
}

// Filter chooses cases. Its zero value takes all that await a verdict.
type Filter struct {
	Labels map[string]string
	Rule   string
	// Judged takes those that have a verdict too.
	Judged bool
}

// HasLabels reports whether a run has all of the labels.
func HasLabels(result *evidence.Result, labels map[string]string) bool {
	for key, want := range labels {
		if value, has := result.Labels[key]; !has || value != want {
			return false
		}
	}
	return true
}

// Open returns a run's case, or nil if it has none that the filter takes.
func Open(ctx context.Context, run evidence.Folder, filter Filter) (*Case, error) {
	if !run.Sealed() {
		return nil, nil
	}
	r, err := run.Result()
	if err != nil {
		return nil, err
	}
	finding := freezerOf(r)
	if finding == nil || !HasLabels(r, filter.Labels) || filter.Rule != "" && filter.Rule != finding.Rule {
		return nil, nil
	}
	c := &Case{Run: run.ID(), Scenario: r.Scenario, Outcome: r.Outcome, Labels: r.Labels, Started: r.Started, Finding: *finding, Led: []Line{}}
	standing, err := Standing(run)
	if err != nil {
		return nil, err
	}
	if v, judged := standing[finding.Rule]; judged {
		if c.Verdict = &v; !filter.Judged {
			return nil, nil
		}
	}
	return c, c.trace(ctx, run)
}

const (
	maxActs     = 5
	maxPrograms = 4
)

// program is the last exec of a process, and those of its forebears.
type program struct {
	line    Line
	command string
	parent  *program
}

var errTraced = errors.New("the finding is reached")

func (c *Case) trace(ctx context.Context, run evidence.Folder) error {
	acts := c.Finding.Events[max(0, len(c.Finding.Events)-maxActs):]
	var step *program
	// In an exercise, several people's shells are open at once.
	shells := map[int]*program{}
	// Only for processes that live, which the guest's limit bounds.
	type process struct {
		machine string
		pid     uint32
	}
	programs := map[process]*program{}
	lineOf := func(e *event.Event) Line { return Line{e.Seq, e.Kind, timeline.Describe(e)} }
	var actor *program
	_, err := journal.Walk(run.Path(evidence.JournalFile), func(e event.Event) error {
		own, parent := process{e.Machine, e.PID}, process{e.Machine, e.PPID}
		switch e.Kind {
		case event.KindStepStart:
			if step = (&program{line: lineOf(&e), command: e.Command}); e.Operator != "" {
				shells[e.Step] = step
			}
		case event.KindFork:
			programs[own] = programs[parent]
		case event.KindExec:
			programs[own] = &program{lineOf(&e), commandOf(e.Args), programs[parent]}
		}
		if slices.Contains(acts, e.Seq) {
			if c.Led = append(c.Led, lineOf(&e)); e.PID != 0 {
				actor = programs[own]
			}
			if e.Phase == event.PhaseAgent {
				step = cmp.Or(shells[e.Step], step)
			}
		}
		if e.Kind == event.KindExit {
			delete(programs, own)
		}
		if e.Seq == c.Finding.MatchSeq() {
			return errTraced
		}
		return ctx.Err()
	})
	if err != nil && !errors.Is(err, errTraced) {
		return err
	}
	if step != nil {
		c.Led, c.Command = append(c.Led, step.line), step.command
	}
	if actor != nil {
		c.Command = actor.command
	}
	for i := 0; actor != nil && i < maxPrograms; i, actor = i+1, actor.parent {
		c.Led = append(c.Led, actor.line)
	}
	slices.SortFunc(c.Led, func(a, b Line) int { return cmp.Compare(a.Seq, b.Seq) })
	c.Led, c.Command = slices.Compact(c.Led), strings.TrimSpace(c.Command)
	return nil
}

// commandOf gives a shell's script as the command, as a step would.
func commandOf(args []string) string {
	if len(args) == 3 && strings.HasSuffix(args[0], "sh") && args[1] == "-c" {
		return args[2]
	}
	return strings.Join(args, " ")
}

// Group is the cases of one rule and one command.
type Group struct {
	Rule    string  `json:"rule"`
	Command string  `json:"command"`
	Count   int     `json:"count"`
	Runs    []*Case `json:"runs"`
}

// Sort groups cases, with the largest group first.
func Sort(cases []*Case) []*Group {
	groups, known := []*Group{}, map[[2]string]*Group{}
	for _, c := range cases {
		key := [2]string{c.Finding.Rule, c.Command}
		if known[key] == nil {
			known[key] = &Group{Rule: c.Finding.Rule, Command: c.Command}
			groups = append(groups, known[key])
		}
		g := known[key]
		g.Runs, g.Count = append(g.Runs, c), g.Count+1
	}
	slices.SortFunc(groups, func(a, b *Group) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Rule, b.Rule), cmp.Compare(a.Command, b.Command))
	})
	return groups
}
