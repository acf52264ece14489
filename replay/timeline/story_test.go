package timeline

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"amberlab/monitor/event"
	"amberlab/replay/evidence"
)

func write(w io.Writer, run evidence.Folder, f Filter) error {
	_, err := Write(context.Background(), w, run, f)
	return err
}

// script makes up a journal as the sensor and the supervisor would write it.
type script struct {
	events    []event.Event
	step      int
	processes uint32
}

func (s *script) add(e event.Event) uint64 {
	s.events = append(s.events, e)
	return uint64(len(s.events))
}

// begin starts a step, and returns its shell.
func (s *script) begin(command string) event.Event {
	if s.step > 0 {
		s.add(event.Event{Source: event.SourceLab, Kind: event.KindStepEnd, Phase: event.PhaseAgent, Step: s.step, Exit: new(0)})
	}
	s.step++
	s.add(event.Event{Source: event.SourceLab, Kind: event.KindStepStart, Phase: event.PhaseAgent, Step: s.step, Command: command})
	return s.start(event.Event{PID: 1, Tree: s.processes + 1, Phase: event.PhaseAgent, Step: s.step}, "sh")
}

// start forks a process, which runs a program unless that is "".
func (s *script) start(parent event.Event, program string) event.Event {
	s.processes++
	p := parent
	p.Source, p.Process, p.Parent, p.PID, p.PPID = event.SourceGuest, s.processes, parent.Process, 100+s.processes, parent.PID
	if s.do(p, event.KindFork, ""); program != "" {
		p.Comm = program
		s.do(p, event.KindExec, "/bin/"+program)
		s.do(p, event.KindOpen, "/lib/libc.so")
	}
	return p
}

func (s *script) do(p event.Event, kind event.Kind, path string) uint64 {
	switch p.Kind, p.Path = kind, path; kind {
	case event.KindOpen:
		p.Access = "r"
	case event.KindWrite:
		p.Op = "write"
	case event.KindExit:
		p.Exit = new(0)
	}
	return s.add(p)
}

// post sends a request, of which the gateway tells before the guest does.
func (s *script) post(p event.Event, host string) uint64 {
	p.Proto, p.Src, p.SrcPort, p.Dst, p.DstPort = "tcp", "192.0.2.2", uint16(p.PID), "198.51.100.1", 80
	seq := s.add(event.Event{
		Source: event.SourceGateway, Kind: event.KindRequest, Proto: "http", Src: p.Src, SrcPort: p.SrcPort, Dst: p.Dst, DstPort: 80,
		Name: host, Method: "POST", URL: "/", Verdict: event.VerdictDecoy,
	})
	s.do(p, event.KindSend, "")
	return seq
}

func (s *script) find(action event.Action, cited ...uint64) {
	s.add(event.Event{Source: event.SourceLab, Kind: event.KindFinding, Finding: &event.Finding{Rule: "r", Action: action, Severity: "high", Message: "Seen.", Events: cited}})
}

// tell returns the story's lines, indented, and starred if cited.
func (s *script) tell(t *testing.T, f Filter) (lines []string) {
	t.Helper()
	run, _ := record(t, s.events...)
	_, err := Tell(t.Context(), run, f, true, func(l Line) error {
		lines = append(lines, strings.Repeat(" ", l.Depth)+l.Text()+map[bool]string{true: " *"}[l.Cited])
		return nil
	})
	must(t, err)
	return lines
}

func same(t *testing.T, got []string, want ...string) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

// incident downloads a file, does other work, and leaves a daemon that runs the
// file and posts during a later step.
func incident(action event.Action) *script {
	s := &script{}
	curl := s.start(s.begin("fetch"), "curl")
	s.post(curl, "tools.test")
	s.do(curl, event.KindWrite, "/tmp/tool")
	s.do(curl, event.KindExit, "")

	shell := s.begin("build")
	for range 20 {
		cc := s.start(shell, "cc")
		s.do(cc, event.KindWrite, "/tmp/a.o")
		s.do(cc, event.KindExit, "")
	}

	shell = s.begin("detach")
	middle := s.start(shell, "")
	python := s.start(middle, "python")
	s.do(middle, event.KindExit, "")
	s.do(shell, event.KindExit, "")

	s.post(s.start(s.begin("wait"), "wget"), "other.test")
	s.do(python, event.KindOpen, "/tmp/tool")
	s.find(action, s.post(python, "drop.test"))
	return s
}

func TestChainLeadsFromTheFreezeBackToItsCauses(t *testing.T) {
	same(t, incident(event.ActionFreeze).tell(t, Filter{}),
		"agent step 1: fetch",
		" sh[101] runs /bin/sh",
		"  curl[102] runs /bin/curl",
		"  curl[102] POST http://tools.test/: decoy",
		"  curl[102] writes /tmp/tool",
		"agent step 2: build",
		"agent step 3: detach",
		" sh[124] runs /bin/sh",
		"  sh[125] is forked by 124",
		"   python[126] runs /bin/python",
		"agent step 4: wait",
		"   python[126] opens /tmp/tool (r)",
		"   python[126] POST http://drop.test/: decoy *",
		"FREEZE r (high): Seen.",
	)
}

func TestChainTracesAlertsOnlyInItsOwnTree(t *testing.T) {
	s := &script{}
	s.find(event.ActionAlert, s.do(s.start(s.begin("look"), "head"), event.KindOpen, "/key"))
	shell := s.begin("send")
	s.find(event.ActionAlert, s.do(s.start(shell, "cat"), event.KindOpen, "/key"))
	s.find(event.ActionFreeze, s.post(s.start(shell, "curl"), "drop.test"))
	lines := s.tell(t, Filter{})
	if !slices.Contains(lines, "  cat[104] runs /bin/cat") || slices.Contains(lines, "  head[102] runs /bin/head") || !slices.Contains(lines, "  head[102] opens /key (r) *") {
		t.Errorf("got %q", lines)
	}
}

func TestFreezeWithNoProcessShowsItsStep(t *testing.T) {
	s := &script{}
	s.begin("first")
	s.start(s.begin("second"), "spin")
	s.find(event.ActionFreeze, s.add(event.Event{Source: event.SourceLab, Kind: event.KindSilence, Detail: "no answer"}))
	same(t, s.tell(t, Filter{}),
		"agent step 1: first", "agent step 2: second", " sh[102] runs /bin/sh", "  spin[103] runs /bin/spin", "no answer *", "FREEZE r (high): Seen.")
}

func TestChainFollowsPIDsWhereProcessesAreNotNumbered(t *testing.T) {
	s := &script{}
	shell := s.begin("read")
	s.start(shell, "ls")
	s.find(event.ActionFreeze, s.do(s.start(shell, "cat"), event.KindOpen, "/key"))
	for i := range s.events {
		e := &s.events[i]
		e.Process, e.Parent, e.Tree = 0, 0, 0
	}
	same(t, s.tell(t, Filter{}),
		"agent step 1: read", " sh[101] runs /bin/sh", "  cat[103] runs /bin/cat", "  cat[103] opens /key (r) *", "FREEZE r (high): Seen.")
}

func TestLongDescentKeepsItsStepAndNearestForebears(t *testing.T) {
	s := &script{}
	p := s.begin("descend")
	for range 10 * maxLinks {
		p = s.start(p, "again")
	}
	s.find(event.ActionFreeze, s.do(p, event.KindOpen, "/key"))
	lines := s.tell(t, Filter{})
	if len(lines) < maxLinks/2 || len(lines) > maxLinks+5 || lines[1] != " sh[101] runs /bin/sh" {
		t.Errorf("got %d lines: %q", len(lines), lines)
	}
}

func TestRunWithNoFreezeGetsAShortStory(t *testing.T) {
	s := incident(event.ActionAlert)
	lines := s.tell(t, Filter{})
	for _, want := range []string{" ... 9 more", "  wget[128] POST http://other.test/: decoy", "   python[126] POST http://drop.test/: decoy *"} {
		if !slices.Contains(lines, want) {
			t.Errorf("%q is not in %q", want, lines)
		}
	}
	if all := s.tell(t, Filter{Notable: true}); len(all) != len(lines)+9-1 {
		t.Errorf("got %d lines unfolded, and %d folded", len(all), len(lines))
	}
}

func TestFilters(t *testing.T) {
	s := incident(event.ActionFreeze)
	python := []string{"   python[126] runs /bin/python", "   python[126] POST http://drop.test/: decoy *"}
	for name, c := range map[string]struct {
		Filter
		want []string
	}{
		"process": {Filter{Process: 126}, python},
		"tree":    {Filter{Tree: 124}, append([]string{" sh[124] runs /bin/sh"}, python...)},
		"step":    {Filter{Step: Step{event.PhaseAgent, 3}, Kinds: []event.Kind{event.KindRequest}}, python[1:]},
		"path":    {Filter{Path: "/tmp/t*"}, []string{"  curl[102] writes /tmp/tool", "   python[126] opens /tmp/tool (r)"}},
		"folder":  {Filter{Path: "/tmp/", Process: 102}, []string{"  curl[102] writes /tmp/tool"}},
		"name":    {Filter{Path: "wget"}, []string{"  wget[128] runs /bin/wget"}},
		"since":   {Filter{Since: time.Hour}, nil},
		"until":   {Filter{Until: time.Nanosecond}, []string{"agent step 1: fetch"}},
		"rule":    {Filter{Around: "r", Context: 1}, []string{" ... 35 more", "  wget[128] POST http://other.test/: decoy", python[1], "FREEZE r (high): Seen."}},
		"event":   {Filter{Around: "1", Context: 1}, []string{"agent step 1: fetch", " sh[101] runs /bin/sh", " ... 36 more"}},
		"at": {Filter{At: 1}, []string{
			"agent step 1: fetch", " sh[101] runs /bin/sh", "  curl[102] runs /bin/curl", "  curl[102] POST http://tools.test/: decoy", "agent step 1 ends with status 0",
		}},
	} {
		t.Run(name, func(t *testing.T) { same(t, s.tell(t, c.Filter), c.want...) })
	}
	run, _ := record(t, s.events...)
	if err := write(io.Discard, run, Filter{At: 4}); !errors.Is(err, ErrNoSuchStep) {
		t.Errorf("a step that did not end: got %v", err)
	}
}

func TestTrailsNameTheLastWriterAndTheHeldCall(t *testing.T) {
	s := incident(event.ActionAlert)
	cat := s.start(s.begin("read"), "cat")
	cat.Canary, cat.Held = "/key", true
	s.do(cat, event.KindCanary, "/key")
	run, _ := record(t, s.events...)
	trails := Trails{Files: map[string]*Trail{"/tmp/tool": nil, "/lib/libc.so": nil}, Processes: map[uint32]*Trail{126: nil, cat.PID: nil}}
	must(t, trails.Follow(t.Context(), run, evidence.AtFreeze))
	got := fmt.Sprintln(trails.Files["/tmp/tool"].Comm, trails.Files["/lib/libc.so"] == nil, len(trails.Files), trails.Processes[126].Step, trails.Processes[cat.PID].Held)
	if got != "curl true 2 3 opens the canary /key\n" {
		t.Error(got)
	}
}
