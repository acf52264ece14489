package report

import (
	"fmt"
	"slices"
	"strings"

	"amberlab/envd/wire"
	"amberlab/monitor/event"
	"amberlab/replay/examine"
	"amberlab/replay/timeline"
)

const (
	maxDiffs     = 20
	maxDiffLines = 80
	maxOpenFiles = 12
	maxDepth     = 8
)

// process has no environment, which is where secrets are.
type process struct {
	PID                        uint32
	Depth                      int
	User, State, Command, Held string
	Step                       timeline.Step
	Open                       []string
}

func (p *page) listProcesses(trails examine.Trails) {
	for i, branch := range p.Examination.Tree() {
		row := process{PID: branch.PID, Depth: min(branch.Depth, maxDepth), User: branch.User, State: branch.State, Command: examine.Command(branch.Process)}
		if row.User == "" {
			row.User = fmt.Sprint(branch.UID)
		}
		if trail := trails.Processes[branch.PID]; trail != nil {
			row.Step, row.Held = trail.Step, trail.Held
		}
		// Most standard streams are pipes, which say nothing.
		open := slices.DeleteFunc(slices.Clone(branch.Files), func(f wire.OpenFile) bool {
			return strings.HasPrefix(f.Target, "pipe:") || strings.HasPrefix(f.Target, "anon_inode:") || f.Target == "/dev/null"
		})
		for _, f := range open[:min(len(open), maxOpenFiles)] {
			row.Open = append(row.Open, fmt.Sprintf("fd %d%s  %s", f.FD, f.Access, examine.DescribeOpen(f)))
		}
		if len(open) > maxOpenFiles {
			row.Open = append(row.Open, fmt.Sprintf("and %d more", len(open)-maxOpenFiles))
		}
		if i < maxRows || row.Held != "" && len(p.Processes) < 2*maxRows {
			p.Processes = append(p.Processes, row)
		}
	}
}

type files struct {
	Changes []change
	// Total counts the workload's changes, and ByLab the others.
	Total, ByLab int
	Diffs        []textDiff
}

type change struct{ Verb, Path, Author, About string }

type textDiff struct {
	Path  string
	Lines []diffLine
	More  int
}

type diffLine struct{ Tone, Text string }

func (p *page) listFiles(trails examine.Trails) {
	x := p.Examination
	all := x.Telling()
	p.Files.Total, p.Files.ByLab = len(all), len(x.Changes)-len(all)
	for _, c := range all[:min(len(all), maxRows)] {
		p.Files.Changes = append(p.Files.Changes, change{examine.Verb(c), c.Path, trails.Author(c), examine.Describe(c)})
		if len(p.Files.Diffs) == maxDiffs {
			continue
		}
		d := textDiff{Path: c.Path}
		hunks, more := examine.Clip(x.Hunks(c), maxDiffLines)
		for text := range strings.Lines(hunks) {
			tone := map[byte]string{'+': "good", '-': "bad", '@': "dim", '\\': "dim"}[text[0]]
			d.Lines = append(d.Lines, diffLine{tone, event.PrintableLines(clip(strings.TrimSuffix(text, "\n"), maxLine))})
		}
		if d.More = more; len(d.Lines) > 0 {
			p.Files.Diffs = append(p.Files.Diffs, d)
		}
	}
	slices.SortStableFunc(p.Files.Changes, func(a, b change) int { return strings.Compare(a.Path, b.Path) })
}
