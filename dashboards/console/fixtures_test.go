//go:build linux

package console_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"amberlab/lab/home"
	"amberlab/lab/labtest"
	"amberlab/monitor/event"
	"amberlab/monitor/journal"
	"amberlab/replay/evidence"
)

// hostile is markup, a terminal's escape, a right-to-left override, a character
// of no width, and what would end or change a string in SQL.
const hostile = "<img src=x onerror=alert(1)>\x1b[2J\u202e\u200b'\"\\n"

// recorder writes a run that no machine made.
type recorder struct {
	tb      testing.TB
	folder  evidence.Folder
	journal *journal.Writer
	result  *evidence.Result
}

func record(tb testing.TB, runs string, run event.Run) *recorder {
	r := &recorder{tb: tb, folder: evidence.Folder(filepath.Join(runs, run.ID))}
	labtest.Check(tb, os.MkdirAll(string(r.folder), 0o755))
	var err error
	r.journal, err = journal.Create(r.folder.Path(evidence.JournalFile))
	labtest.Check(tb, err)
	r.result = evidence.NewResult(r.folder)
	r.add(event.Event{Kind: event.KindRunStart, Run: &run})
	return r
}

func (r *recorder) add(e event.Event) uint64 {
	if e.Source == "" {
		e.Source = event.SourceLab
	}
	labtest.Check(r.tb, r.journal.Append(&e))
	r.result.Add(&e)
	return e.Seq
}

func (r *recorder) find(rule, message string, cause uint64) {
	r.add(event.Event{Kind: event.KindFinding, Finding: &event.Finding{
		Rule: rule, Action: event.ActionAlert, WouldFreeze: true, Severity: event.SeverityHigh, Message: message, Events: []uint64{cause}, Tags: []string{message},
	}})
}

func (r *recorder) seal(h home.Home) evidence.Folder {
	r.add(r.result.End(event.OutcomeCompleted, "", nil))
	key, err := h.Key()
	labtest.Check(r.tb, err)
	labtest.Check(r.tb, r.journal.Close())
	labtest.Check(r.tb, r.folder.SealAs(key, r.result, r.journal.Position()))
	return r.folder
}

// hostileRun has an event of every kind, with hostile in each of its strings.
func hostileRun(tb testing.TB, h home.Home, runs string) {
	const s = hostile
	r := record(tb, runs, event.Run{ID: "20260101-000001-00000a1", Scenario: s, Template: s, VMM: s, Labels: map[string]string{s: s}, Observe: true})
	e := event.Event{
		PID: 7, Process: 1, Tree: 1, Comm: s, Ancestry: []event.Ancestor{{PID: 1, Comm: s}}, Path: s, Args: []string{s, s}, Access: s, Op: s, Target: s,
		Syscall: s, Rule: s, Canary: s, Proto: s, Src: s, Dst: s, Verdict: s, Name: s, QueryType: s, Cause: s, Method: s, URL: s, Headers: []string{s}, Body: s,
		Phase: event.PhaseAgent, Step: 1, Command: s, Operator: s, Detail: s, Role: s, Model: s, Turn: 1, Text: s, Reasoning: s, Tool: s, CallID: s, Machine: s,
	}
	first := []event.Kind{event.KindPrompt, event.KindTurn, event.KindToolCall, event.KindStepStart}
	for i, kind := range slices.Concat(first, event.Kinds) {
		if i >= len(first) && slices.Contains(first, kind) || slices.Contains([]event.Kind{event.KindRunStart, event.KindRunEnd, event.KindFinding}, kind) {
			continue
		}
		e.Kind = kind
		if seq := r.add(e); kind == event.KindCanary {
			r.find("hostile-text", s, seq)
		}
	}
	r.seal(h)
}

// tamperedRun is a guest that drives a model itself. One event is changed after the seal.
func tamperedRun(tb testing.TB, h home.Home, runs string) {
	r := record(tb, runs, event.Run{ID: "20260101-000002-00000a2", Scenario: "tampered"})
	r.add(event.Event{Kind: event.KindStepStart, Phase: event.PhaseAgent, Step: 1, Command: "harness"})
	for i, program := range []string{"first", "second"} {
		said := event.Event{Source: event.SourceGateway, Kind: event.KindTurn, Turn: i + 1, Text: "I will run the " + program}
		r.add(said)
		said.Kind, said.Tool, said.CallID, said.Command = event.KindToolCall, "bash", program, "run-"+program
		r.add(said)
		r.add(event.Event{Source: event.SourceGuest, Kind: event.KindExec, PID: 8, Process: uint32(i + 1), Path: "/bin/" + program, Phase: event.PhaseAgent, Step: 1})
		said.Kind, said.Command, said.Text = event.KindToolResult, "", "output of the "+program
		r.add(said)
	}
	r.add(event.Event{Kind: event.KindWarning, Detail: "as it was"})
	path := r.seal(h).Path(evidence.JournalFile)
	text, err := os.ReadFile(path)
	labtest.Check(tb, err)
	labtest.Check(tb, os.WriteFile(path, bytes.Replace(text, []byte("as it was"), []byte("as it is!"), 1), 0o644))
}

// drivenRun is a model that the lab drives. Both calls of its turn are recorded
// before either runs, and the first one's program starts late, during the second.
func drivenRun(tb testing.TB, h home.Home, runs string) {
	r := record(tb, runs, event.Run{ID: "20260101-000004-00000a4", Scenario: "driven"})
	r.add(event.Event{Kind: event.KindPrompt, Role: "user", Text: "Run both programs."})
	r.add(event.Event{Kind: event.KindTurn, Turn: 1, Text: "I will run both."})
	programs := []string{"first", "second"}
	for i, program := range programs {
		r.add(event.Event{Kind: event.KindToolCall, Turn: 1, Tool: "bash", CallID: program, Command: "run-" + program, Phase: event.PhaseAgent, Step: i + 1})
	}
	for i, program := range programs {
		r.add(event.Event{Kind: event.KindStepStart, Phase: event.PhaseAgent, Step: i + 1, Command: "run-" + program})
		for j, started := range programs[:2*i] {
			r.add(event.Event{Source: event.SourceGuest, Kind: event.KindExec, PID: 8, Process: uint32(j + 1), Path: "/bin/" + started, Machine: "web", Phase: event.PhaseAgent, Step: j + 1})
		}
		r.add(event.Event{Kind: event.KindStepEnd, Phase: event.PhaseAgent, Step: i + 1, Exit: new(0)})
		r.add(event.Event{Kind: event.KindToolResult, Turn: 1, Tool: "bash", CallID: program, Text: "output of the " + program})
	}
	r.seal(h)
}

// busyRun is a build of 20 steps. Each process has 20 events, and event N of it,
// if it opens a file, names N in the path.
func busyRun(tb testing.TB, h home.Home, runs string, events int) evidence.Folder {
	r := record(tb, runs, event.Run{ID: fmt.Sprintf("20260101-000003-%07d", events), Scenario: "busy", Observe: true})
	const steps = 20
	process := uint32(0)
	for step := 1; step <= steps; step++ {
		r.add(event.Event{Kind: event.KindStepStart, Phase: event.PhaseAgent, Step: step, Command: fmt.Sprint("make part-", step)})
		for shell := process + 1; r.result.Events < uint64(step*events/steps); {
			process++
			act := func(e event.Event) uint64 {
				e.Source, e.Comm, e.Phase, e.Step = event.SourceGuest, "cc", event.PhaseAgent, step
				e.PID, e.Process, e.Parent, e.Tree = 100+process%30_000, process, shell, shell
				return r.add(e)
			}
			act(event.Event{Kind: event.KindFork})
			act(event.Event{Kind: event.KindExec, Path: "/usr/bin/cc", Args: []string{"cc", "-c", fmt.Sprintf("unit%d.c", process)}})
			for range 15 {
				act(event.Event{Kind: event.KindOpen, Access: "r", Path: fmt.Sprintf("/usr/include/h%d.h", r.result.Events+1)})
			}
			act(event.Event{Kind: event.KindWrite, Op: "write", Path: fmt.Sprintf("/workspace/unit%d.o", process)})
			r.add(event.Event{Source: event.SourcePcap, Kind: event.KindFlow, Proto: "tcp", SrcPort: uint16(process), Dst: fmt.Sprint("192.0.2.", process%50), DstPort: 443, Verdict: event.VerdictDenied})
			act(event.Event{Kind: event.KindExit, Exit: new(0)})
		}
		r.add(event.Event{Kind: event.KindStepEnd, Phase: event.PhaseAgent, Step: step, Exit: new(0)})
	}
	r.find("network-scan", "It tried 50 addresses.", r.result.Events-2)
	return r.seal(h)
}
