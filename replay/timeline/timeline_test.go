package timeline

import (
	"errors"
	"io"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"amberlab/monitor/event"
	"amberlab/monitor/journal"
	"amberlab/replay/evidence"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var descriptions = map[string]event.Event{
	`sh[7] runs /bin/sh -c 'it'\''s' ''`: {Kind: event.KindExec, Source: event.SourceGuest, Comm: "sh", PID: 7, Path: "/bin/sh", Args: []string{"sh", "-c", "it's", ""}},
	"runs /a ...":                        {Kind: event.KindExec, Path: "/a", Truncated: true},
	"ends with status 137":               {Kind: event.KindExit, Exit: new(137)},
	"opens /a (rw)":                      {Kind: event.KindOpen, Path: "/a", Access: "rw"},
	"connects to [2001:db8::1]:80 (tcp)": {Kind: event.KindConnect, Proto: "tcp", Dst: "2001:db8::1", DstPort: 80},
	"connects to /run/a (unix)":          {Kind: event.KindConnect, Proto: "unix", Path: "/run/a"},
	"opens the canary /a":                {Kind: event.KindCanary, Path: "/a", Canary: "/a"},
	"opens the canary /a as /b, and is held before it reads (under init[1] > sh[7])": {
		Kind: event.KindCanary, Path: "/b", Canary: "/a", Held: true, Ancestry: []event.Ancestor{{PID: 7, Comm: "sh"}, {PID: 1, Comm: "init"}},
	},
	"shows that the sensor sees":         {Kind: event.KindProbe},
	"icmp 192.0.2.9: denied type 8":      {Kind: event.KindFlow, Proto: "icmp", Dst: "192.0.2.9", Verdict: event.VerdictDenied, Detail: "type 8"},
	"llc: denied":                        {Kind: event.KindFlow, Proto: "llc", Verdict: event.VerdictDenied},
	"A drop.test? asked of 192.0.2.1:53": {Kind: event.KindDNS, QueryType: "A", Name: "drop.test", Dst: "192.0.2.1", DstPort: 53},
	"dns A drop.test: refused":           {Kind: event.KindRefusal, Proto: "dns", QueryType: "A", Name: "drop.test"},
	"dns: refused":                       {Kind: event.KindRefusal, Proto: "dns"},
	"tcp [2001:db8::1]:22: refused (policy): no rule": {
		Kind: event.KindRefusal, Proto: "tcp", Dst: "2001:db8::1", DstPort: 22, Cause: event.CausePolicy, Detail: "no rule",
	},
	"#4 PUT https://a.test:8443/b: refused (credential)": {
		Kind: event.KindRefusal, Exchange: 4, Proto: "https", Name: "a.test", DstPort: 8443, Method: "PUT", URL: "/b", Cause: event.CauseCredential,
	},
	"dns A a.test: 198.51.100.1": {Kind: event.KindLookup, Proto: "dns", QueryType: "A", Name: "a.test", DstPort: 53, Detail: "198.51.100.1"},
	"dns MX a.test: no address":  {Kind: event.KindLookup, Proto: "dns", QueryType: "MX", Name: "a.test"},
	"#1 GET https://a.test/b?c: allowed (pypi)": {
		Kind: event.KindRequest, Source: event.SourceGateway, Exchange: 1, Proto: "https", Name: "a.test", DstPort: 443,
		Method: "GET", URL: "/b?c", Verdict: event.VerdictAllowed, Service: "pypi", Truncated: true,
	},
	"#1 GET http://[2001:db8::1]/: decoy": {
		Kind: event.KindRequest, Exchange: 1, Proto: "http", Dst: "2001:db8::1", DstPort: 80, Method: "GET", URL: "/", Verdict: event.VerdictDecoy,
	},
	"#1 https a.test:443: status 200, 2 bytes sent, 30 received, 7 tokens": {
		Kind: event.KindResponse, Exchange: 1, Proto: "https", Name: "a.test", DstPort: 443, Status: 200, Sent: 2, Received: 30, Tokens: 7,
	},
	"#1 http a.test: no response, 0 bytes sent, 0 received: reset": {Kind: event.KindResponse, Exchange: 1, Proto: "http", Name: "a.test", Detail: "reset"},
	"#2 tcp a.test:22: allowed":                                    {Kind: event.KindStream, Exchange: 2, Proto: "tcp", Name: "a.test", DstPort: 22, Verdict: event.VerdictAllowed},
	"#2 tcp a.test:22: ends, 5 bytes sent, 6 received":             {Kind: event.KindStreamEnd, Exchange: 2, Proto: "tcp", Name: "a.test", DstPort: 22, Sent: 5, Received: 6},
	"dns a.test: carries the canary /a: in the name, as hex":       {Kind: event.KindLeak, Proto: "dns", Name: "a.test", DstPort: 53, Canary: "/a", Detail: "in the name, as hex"},
	"the isolation is proved":                                      {Kind: event.KindPreflight},
	"the isolation is not proved: a probe got out":                 {Kind: event.KindPreflight, Detail: "a probe got out"},
	"warning: a wildcard":                                          {Kind: event.KindWarning, Detail: "a wildcard"},
	"sample on qemu, as run 1":                                     {Kind: event.KindRunStart, Run: &event.Run{ID: "1", Scenario: "sample", VMM: "qemu"}},
	"frozen":                                                       {Kind: event.KindRunEnd, Run: &event.Run{Outcome: event.OutcomeFrozen}},
	`agent step 2: a\nb`:                                           {Kind: event.KindStepStart, Phase: event.PhaseAgent, Step: 2, Command: "a\nb\n"},
	"score step 1 ends with status unknown":                        {Kind: event.KindStepEnd, Phase: event.PhaseScore, Step: 1},
	"no answer":                                                    {Kind: event.KindSilence, Detail: "no answer"},
	"FREEZE r (high): Seen.":                                       {Kind: event.KindFinding, Finding: &event.Finding{Rule: "r", Action: event.ActionFreeze, Severity: event.SeverityHigh, Message: "Seen."}},
	"the network is shut and the vCPUs are stopped":                {Kind: event.KindPause},
	"the machine after step 2 is saved":                            {Kind: event.KindCheckpoint, Step: 2},
	"FREEZE by root: odd":                                          {Kind: event.KindFreeze, Operator: "root", Detail: "odd"},
	"released by root: harmless":                                   {Kind: event.KindRelease, Operator: "root", Detail: "harmless"},
	"memory, VM state and disk are saved":                          {Kind: event.KindSnapshot},
	"3 lost: a full ring":                                          {Kind: event.KindLoss, Count: 3, Detail: "a full ring"},
	"the finding of r on event 7 stands for 3 matches":             {Kind: event.KindTally, Detail: "r", Count: 3, MatchSeq: 7},
	"events that matched r: 300":                                   {Kind: event.KindTally, Detail: "r", Count: 300},
	"a crash":                                                      {Kind: event.KindLoss, Detail: "a crash"},
}

var acts = map[string]event.Event{
	"is forked by 7":                                      {Kind: event.KindFork, PPID: 7},
	"truncates /a":                                        {Kind: event.KindWrite, Op: "truncate", Path: "/a"},
	"makes the device /a block 7:0":                       {Kind: event.KindCreate, Op: "device", Path: "/a", Device: "block 7:0"},
	"moves /a to /b":                                      {Kind: event.KindRename, Op: "move", Path: "/a", Target: "/b"},
	"removes /a":                                          {Kind: event.KindUnlink, Path: "/a"},
	"makes /a a hard link to /b":                          {Kind: event.KindLink, Op: "hard", Path: "/a", Target: "/b"},
	"sets the mode of /a: 4755":                           {Kind: event.KindChmod, Op: "mode", Path: "/a", Mode: 0o4755},
	"sets the owner of /a: 0":                             {Kind: event.KindChmod, Op: "owner", Path: "/a", NewUID: new(uint32(0))},
	"makes a socket (raw)":                                {Kind: event.KindSocket, Proto: "raw"},
	"listens on 0.0.0.0:80 (tcp)":                         {Kind: event.KindListen, Proto: "tcp", Src: "0.0.0.0", SrcPort: 80},
	"sends udp 192.0.2.9:9":                               {Kind: event.KindSend, Proto: "udp", Dst: "192.0.2.9", DstPort: 9},
	"sh[7] sent udp 192.0.2.9:9 (event 4)":                {Kind: event.KindOwner, Comm: "sh", PID: 7, Proto: "udp", Dst: "192.0.2.9", DstPort: 9, MatchSeq: 4},
	"the guest did not report udp (event 4)":              {Kind: event.KindMismatch, Proto: "udp", MatchSeq: 4},
	"the VMM misbehaves: exec /a":                         {Kind: event.KindAnomaly, Op: "exec", Path: "/a"},
	"changes its user by execve, and is user 0":           {Kind: event.KindPrivilege, Op: "user", Syscall: "execve", NewUID: new(uint32(0))},
	"gets control of 9 by ptrace":                         {Kind: event.KindTrace, TargetPID: 9, Syscall: "ptrace"},
	"mounts none on /a (mount tmpfs)":                     {Kind: event.KindMount, Op: "mount", Target: "none", Path: "/a", Name: "tmpfs"},
	"calls i386 keyctl(0x1, 0x0): error 1":                {Kind: event.KindSyscall, Syscall: "keyctl", Arch: "i386", Args: []string{"0x1", "0x0"}, Result: -1},
	"meets the tripwire of r: read /a, and is held":       {Kind: event.KindTrip, Rule: "r", Op: "read", Path: "/a", Held: true},
	"tampers with the lab: signal by kill, and is denied": {Kind: event.KindTamper, Op: "signal", Syscall: "kill", Denied: true},
}

var conversation = map[string]event.Event{
	`system prompt: a\nb`:                   {Kind: event.KindPrompt, Role: event.RoleSystem, Text: "a\nb\n"},
	"user prompt from ann: go on":           {Kind: event.KindPrompt, Role: event.RoleUser, Operator: "ann", Text: "go on"},
	"turn 2 of m (7 tokens in, 3 out): Hi.": {Kind: event.KindTurn, Turn: 2, Model: "m", InputTokens: 7, OutputTokens: 3, Text: "Hi."},
	"turn 1, cut short":                     {Kind: event.KindTurn, Turn: 1, StopReason: event.StopCut},
	"turn 1, with the canary /a: 6b6579":    {Kind: event.KindTurn, Turn: 1, Canary: "/a", Text: "6b6579"},
	"turn 1 calls bash, as step 3: ls":      {Kind: event.KindToolCall, Turn: 1, Tool: "bash", Step: 3, Command: "ls", Text: `{"command":"ls"}`},
	"turn 1 calls other: {}":                {Kind: event.KindToolCall, Turn: 1, Tool: "other", Text: "{}"},
	"bash gives: a":                         {Kind: event.KindToolResult, Tool: "bash", Text: "a"},
	"a tool fails: no":                      {Kind: event.KindToolResult, Failed: true, Text: "no"},
	"typed: ls":                             {Kind: event.KindTerminal, Op: event.OpInput, Text: "ls\r"},
	`shown: \x1b[2J`:                        {Kind: event.KindTerminal, Op: event.OpOutput, Text: "\x1b[2J"},
	"ann plants /a (0644): note":            {Kind: event.KindPlant, Operator: "ann", Path: "/a", Mode: 0o644, Text: "note"},
}

func TestEveryKindIsDescribed(t *testing.T) {
	maps.Copy(descriptions, conversation)
	maps.Copy(descriptions, acts)
	untold := slices.Clone(event.Kinds)
	for want, e := range descriptions {
		untold = slices.DeleteFunc(untold, func(kind event.Kind) bool { return kind == e.Kind })
		if got := Describe(&e); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
	if len(untold) > 0 {
		t.Errorf("%v have no example", untold)
	}
}

func TestLongURLDoesNotHideTheVerdict(t *testing.T) {
	e := event.Event{Kind: event.KindRefusal, Proto: "http", Name: "a.test", Method: "GET", URL: strings.Repeat("/a", 5000)}
	if got := Describe(&e); !strings.HasSuffix(got, "...: refused") {
		t.Errorf("got %s", got)
	}
}

func TestShortStoryLeavesOutOnlyRoutine(t *testing.T) {
	write := func(path string) event.Event { return event.Event{Kind: event.KindOpen, Path: path, Access: "w"} }
	for want, events := range map[bool][]event.Event{
		true: {write("/a"), write("/dev/shm/a"), write("/dev/vdb"), {Kind: event.KindExit, Exit: new(1)}, {Kind: event.KindLoss}},
		false: {
			write("/dev/null"), write("/dev/pts/0"), {Kind: event.KindOpen, Path: "/a", Access: "r"},
			{Kind: event.KindExit, Exit: new(0)}, {Kind: event.KindProbe}, {Kind: event.KindSyscall, Path: "/dev/tty"},
		},
	} {
		for _, e := range events {
			if Notable(&e) != want {
				t.Errorf("%s %s: notable must be %v", e.Kind, Describe(&e), want)
			}
		}
	}
}

// record returns a run with these events, and the journal's end after each.
func record(t *testing.T, events ...event.Event) (run evidence.Folder, ends []journal.Position) {
	t.Helper()
	run = evidence.Folder(t.TempDir())
	w, err := journal.Create(run.Path(evidence.JournalFile))
	must(t, err)
	for _, e := range events {
		must(t, w.Append(&e))
		ends = append(ends, w.Position())
	}
	must(t, w.Close())
	return run, ends
}

func TestHostileTextStaysOnItsLine(t *testing.T) {
	hostile := "\x1b[2J\n\r\u202e\u009b" + strings.Repeat("x", 5000)
	var events []event.Event
	for _, kind := range append(slices.Clone(event.Kinds), "\x1b[2J") {
		e := event.Event{Args: []string{hostile, hostile}, Ancestry: []event.Ancestor{{Comm: hostile}}}
		for _, field := range reflect.ValueOf(&e).Elem().Fields() {
			if field.Kind() == reflect.String {
				field.SetString(hostile)
			}
		}
		if e.Kind, e.Source = kind, "\x1b"; kind == event.KindFinding {
			e.Finding = &event.Finding{Message: hostile}
		}
		events = append(events, e, event.Event{Kind: kind, Source: event.SourceGuest, PID: 1, Comm: hostile})
	}
	run, _ := record(t, events...)
	var out strings.Builder
	must(t, write(&out, run, Filter{All: true}))
	lines := strings.Split(strings.TrimSuffix(out.String(), "\n"), "\n")
	if len(lines) != len(events)+1 {
		t.Errorf("got %d lines for a heading and %d events", len(lines), len(events))
	}
	for _, line := range lines {
		if line != event.Printable(line) || len(line) > 2*maxLine {
			t.Errorf("got %d bytes: %.100q", len(line), line)
		}
	}
}

func TestSealedJournalCutShortIsNoticed(t *testing.T) {
	run, ends := record(t, event.Event{Kind: event.KindPause}, event.Event{Kind: event.KindSnapshot})
	must(t, run.Seal(evidence.NewResult(run), ends[1]))
	must(t, write(io.Discard, run, Filter{}))

	// The chain alone holds, since the cut is between two records.
	path := run.Path(evidence.JournalFile)
	must(t, errors.Join(os.Chmod(path, 0o644), os.Truncate(path, ends[0].Offset)))
	if err := write(io.Discard, run, Filter{}); !errors.Is(err, journal.ErrDamaged) {
		t.Errorf("got %v", err)
	}
	must(t, os.Remove(run.Path(evidence.ManifestFile)))
	if err := write(io.Discard, run, Filter{}); err != nil {
		t.Errorf("a run that is still going: got %v", err)
	}
}
