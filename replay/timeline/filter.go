package timeline

import (
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"amberlab/monitor/event"
	"amberlab/replay/evidence"
)

// Filter chooses events. Each part that is set narrows the choice. With none set
// but At, the choice is the chain that led to the freeze, or else a short story.
type Filter struct {
	At evidence.At
	// Notable and All start from the notable events, or from every one. Kinds and
	// Path imply All, and the other parts Notable.
	Notable, All bool
	Kinds        []event.Kind
	// Process is a pid, and Tree a pid with all that descend from it.
	Process, Tree uint32
	Step          Step
	// Machine is one of a range's, with the traffic that others sent to it.
	Machine string
	// Path is a file, a folder or a pattern.
	Path string
	// Since and Until count from the run's start. An Until of zero is no bound.
	Since, Until time.Duration
	// Around is a rule or an event's number. Context lines are kept on each side
	// of that event, or of the rule's findings and the events that they cite.
	Around  string
	Context int
}

func (f *Filter) chooses() bool {
	return f.Notable || f.routine() || f.Process != 0 || f.Tree != 0 || f.Step != Step{} || f.Since != 0 || f.Until != 0 || f.Machine != "" || f.Around != ""
}

func (f *Filter) routine() bool { return f.All || len(f.Kinds) > 0 || f.Path != "" }

func (f *Filter) matches(a *act) bool {
	return (f.routine() || Notable(a.Event)) &&
		(len(f.Kinds) == 0 || slices.Contains(f.Kinds, a.Kind)) &&
		(f.Machine == "" || a.on(f.Machine) || a.Peer == f.Machine) &&
		(f.Process == 0 || f.Process == a.by.pid) &&
		(f.Tree == 0 || a.by.process != nil && a.by.picked) &&
		(f.Step == Step{} || f.Step == a.step()) &&
		(f.Path == "" || slices.ContainsFunc([]string{a.Path, a.Target, a.Canary}, f.covers)) &&
		a.elapsed >= f.Since && (f.Until == 0 || a.elapsed <= f.Until)
}

func (f *Filter) covers(name string) bool {
	if name == "" {
		return false
	}
	subject := name
	if !strings.Contains(f.Path, "/") {
		subject = path.Base(name)
	}
	matched, _ := path.Match(f.Path, subject) // a bad pattern may yet be a name
	return matched || f.Path == subject || strings.HasPrefix(name+"/", strings.TrimSuffix(f.Path, "/")+"/")
}

// anchors returns the events that Around names, apart from a rule's findings themselves.
func (f *Filter) anchors(findings []event.Finding) map[uint64]bool {
	if seq, err := strconv.ParseUint(f.Around, 10, 64); err == nil {
		return map[uint64]bool{seq: true}
	}
	return citedBy(findings, func(finding *event.Finding) bool { return finding.Rule == f.Around })
}

func citedBy(findings []event.Finding, wanted func(*event.Finding) bool) map[uint64]bool {
	cited := map[uint64]bool{}
	for i := range findings {
		if wanted(&findings[i]) {
			for _, seq := range findings[i].Events {
				cited[seq] = true
			}
		}
	}
	return cited
}
