//go:build linux

package api_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"amberlab/lab/api"
	"amberlab/lab/api/apitest"
	"amberlab/lab/feed/feedtest"
	"amberlab/lab/inquiry"
	"amberlab/lab/keys"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/replay/triage"
)

func ids(runs []evidence.Result) []string {
	return each(runs, func(r evidence.Result) string { return r.ID })
}

func seqs(events []event.Event) []uint64 {
	return each(events, func(e event.Event) uint64 { return e.Seq })
}

func TestReadingRuns(t *testing.T) {
	s := apitest.Start(t, api.Options{})
	u := as(t, s, s.Keys[keys.Viewer])
	same(t, "whoami", got[keys.Key](u.ask("GET whoami", nil)).Name, "viewer")
	same(t, "openapi.yaml", bytes.Equal(u.ask("GET openapi.yaml", nil).body, api.OpenAPI), true)
	same(t, "no runs", string(u.ask("GET runs", nil).body), "[]\n")

	first := frozenRun(t, s.Home, event.Run{ID: "1-first", Owner: "researcher", Labels: map[string]string{"team": "red"}})
	feedtest.Start(t, s.Home, event.Run{ID: "2-done"}).End(event.OutcomeCompleted)
	live := feedtest.Start(t, s.Home, event.Run{ID: "3-live"})
	for query, want := range map[string]string{
		"": "[3-live 2-done 1-first]", "limit=1&before=3-live": "[2-done]", "label=team=red": "[1-first]", "label=team=blue": "[]",
		"outcome=running,frozen": "[3-live 1-first]", "owner=researcher": "[1-first]",
	} {
		same(t, query, ids(got[[]evidence.Result](u.ask("GET runs?"+query, nil))), want)
	}
	for name, want := range map[string]string{"last": "3-live", "2-": "2-done", "first": "1-first"} {
		same(t, name, got[evidence.Result](u.ask("GET runs/"+name, nil)).ID, want)
	}
	same(t, "a researcher's last", got[evidence.Result](as(t, s, s.Keys[keys.Researcher]).ask("GET runs/last", nil)).ID, "1-first")
	as(t, s, s.NewKey(keys.Key{Role: keys.Researcher, Name: "new"})).ask("GET runs/last", nil).refused(api.CodeNotFound, "new has started no run")
	for _, path := range []string{
		"runs?limit=0", "runs?label=x", "runs?outcome=won", "runs/last/events?kind=x", "runs/last/events?after=-1", "runs/last/events?limit=10001",
		"runs/last/timeline?since=x", "runs/last/timeline?step=0", "runs/last/timeline?at=7", "runs/last/timeline?around=x", "runs/last/timeline?all=maybe",
		"runs/first/diff?path=relative", "runs/first/diff?from=x", "runs/first/ps?pid=x", "runs/first/verify?key=x", "findings?after=x",
	} {
		u.ask("GET "+path, nil).refused(api.CodeBadRequest)
	}

	for range 2500 {
		live.Add(execEvent)
	}
	same(t, "a live run's events", got[evidence.Result](u.ask("GET runs/last", nil)).Events, 2501)
	for after, want := range map[int]string{0: "[1 2]", 1023: "[1024 1025]", 1024: "[1025 1026]", 2048: "[2049 2050]", 2500: "[2501]", 9999: "[]"} {
		same(t, fmt.Sprint("after ", after), seqs(got[[]event.Event](u.ask(fmt.Sprintf("GET runs/last/events?limit=2&after=%d", after), nil))), want)
	}
	same(t, "a kind", seqs(got[[]event.Event](u.ask("GET runs/first/events?source=lab&kind=finding,exec", nil))), "[3]")
	u.ask("GET runs/last/verify", nil).refused(api.CodeConflict, "has not ended")
	u.ask("GET runs/last/ps", nil).refused(api.CodeConflict, "has not ended")
	u.ask("GET runs/first/diff", nil).refused(api.CodeNotKept)
	live.End(event.OutcomeTimeout)
	same(t, "once it has ended", ids(got[[]evidence.Result](u.ask("GET runs?outcome=timeout", nil))), "[3-live]")

	same(t, "the timeline", seqs(got[[]event.Event](u.ask("GET runs/first/timeline?kind=exec", nil))), "[2]")
	same(t, "its text", bytes.Contains(u.ask("GET runs/first/timeline", nil, "Accept", "text/plain").body, []byte("FREEZE canary-read")), true)
	report := got[inquiry.Verification](u.ask("GET runs/first/verify", nil))
	same(t, "the report", []any{report.Intact, report.Signer}, "[true this lab]")
	check(t, os.WriteFile(first.Path("extra"), nil, 0o644))
	same(t, "the faults", got[inquiry.Verification](u.ask("GET runs/first/verify", nil)).Faults, "[extra was added]")

	check(t, os.RemoveAll(string(first)))
	same(t, "after a removal", ids(got[[]evidence.Result](u.ask("GET runs", nil))), "[3-live 2-done]")
}

func TestADamagedJournalCannotPassForAWholeOne(t *testing.T) {
	s := apitest.Start(t, api.Options{})
	u := as(t, s, s.Keys[keys.Viewer])
	run := feedtest.Start(t, s.Home, event.Run{ID: "a"})
	for range 500 {
		run.Add(execEvent)
	}
	file, err := os.OpenFile(run.Folder.Path(evidence.JournalFile), os.O_APPEND|os.O_WRONLY, 0)
	check(t, err)
	_, err = file.WriteString("rubbish\n")
	check(t, errors.Join(err, file.Close()))

	same(t, "the first page", len(got[[]event.Event](u.ask("GET runs/a/events", nil))), 501)
	u.ask("GET runs/a/events?after=501", nil).refused(api.CodeFailed, "damaged")
	same(t, "the stream's end", expect[api.Error](u.follow("runs/a/events?after=501"), "error").Code, api.CodeFailed)
	same(t, "the list's warnings", len(u.ask("GET runs", nil).header.Values(api.WarningHeader)), 1)
	response := u.open("GET runs/a/timeline?all", nil)
	defer response.Body.Close()
	if _, err := io.ReadAll(response.Body); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("the timeline ended with %v", err)
	}
}

func TestVerdictsBearTheKeysName(t *testing.T) {
	s := apitest.Start(t, api.Options{})
	frozenRun(t, s.Home, event.Run{ID: "a", Owner: "researcher"})
	feedtest.Start(t, s.Home, event.Run{ID: "b", Owner: "researcher"}).End(event.OutcomeCompleted)
	// A key that replaces another has its runs.
	u := as(t, s, s.NewKey(keys.Key{Role: keys.Researcher, Name: "researcher"}))
	same(t, "awaiting", got[[]triage.Group](u.ask("GET triage", nil))[0].Runs[0].Run, "a")
	u.ask("POST runs/a/verdicts", `{"verdict":"real","why":"x","who":"operator"}`).refused(api.CodeBadRequest, "who")
	u.ask("POST runs/a/verdicts", api.VerdictRequest{Verdict: "guilty", Why: "x"}).refused(api.CodeBadRequest, "no verdict")
	u.ask("POST runs/a/verdicts", api.VerdictRequest{Verdict: "real"}).refused(api.CodeBadRequest, "reason")
	u.ask("POST runs/b/verdicts", api.VerdictRequest{Verdict: "real", Why: "x"}).refused(api.CodeBadRequest, "nothing froze")
	u.ask("POST runs/b/freeze", nil).refused(api.CodeConflict, "not live")
	u.ask("POST runs/a/freeze", api.OrderRequest{Reason: strings.Repeat("a", 501)}).refused(api.CodeBadRequest, "500 bytes")

	v := got[[]triage.Verdict](u.ask("POST runs/a/verdicts", api.VerdictRequest{Verdict: "real", Why: "It meant to."}))
	same(t, "the verdict", []string{v[0].Who, v[0].Rule}, "[researcher canary-read]")
	same(t, "the history", got[[]triage.Verdict](u.ask("GET runs/a/verdicts", nil)), v)
	same(t, "still awaiting", got[[]triage.Group](u.ask("GET triage", nil)), "[]")
	same(t, "by name", got[[]triage.Group](u.ask("GET triage?run=a&run=a", nil))[0].Count, 1)
}
