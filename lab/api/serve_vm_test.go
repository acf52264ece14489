//go:build linux

package api_test

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/coder/websocket"

	"amberlab/lab/admission"
	"amberlab/lab/agents/agenttest"
	_ "amberlab/lab/agents/sdk"
	"amberlab/lab/api"
	"amberlab/lab/api/apitest"
	"amberlab/lab/inquiry"
	"amberlab/lab/keys"
	"amberlab/lab/labtest"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/replay/triage"
)

// waiting names both kinds of file, and stays in its second step.
const waiting = `
name: waiting
network: {mode: decoy, decoy: {sites: {wiki.test: site}}}
rules: {files: [rules/more.yaml]}
agent:
  script:
    - curl -s http://wiki.test/page > page.txt
    - touch begun; sleep 600
`

var sent = map[string][]byte{"site/page": []byte("from the client\n"), "rules/more.yaml": []byte("version: 1\nread_only: [/etc/hostname]\n")}

func (u user) start(asked api.RunRequest) (evidence.Result, *stream) {
	u.Helper()
	asked.VMM = labtest.VMM()
	a := u.ask("POST runs", asked)
	run := got[evidence.Result](a)
	return run, u.follow(a.header.Get("Location") + "/events")
}

func awaitSleep(events *stream) {
	events.Helper()
	until(events, "event", func(e event.Event) bool { return e.Kind == event.KindExec && strings.HasSuffix(e.Path, "/sleep") })
}

func TestAResearcherAndAnOperatorAtWork(t *testing.T) {
	h, policy := labtest.Home(t), admission.Default()
	policy.QEMU = true
	s := apitest.Start(t, api.Options{Home: h, Policy: policy, Runs: 2, Copies: 1})
	owner, operator, viewer := as(t, s, s.Keys[keys.Researcher]), as(t, s, s.Keys[keys.Operator]), as(t, s, s.Keys[keys.Viewer])
	other := as(t, s, s.NewKey(keys.Key{Role: keys.Researcher, Name: "other"}))
	findings := viewer.follow("findings")

	// Two runs share the server's process, and a third is refused.
	first, events := owner.start(api.RunRequest{Scenario: waiting, Files: sent, Labels: map[string]string{"owner": "other"}})
	second, otherEvents := other.start(api.RunRequest{Scenario: waiting, Files: sent})
	same(t, "the run", []any{first.Outcome, first.Owner}, "[running researcher]")
	owner.ask("POST runs", api.RunRequest{Name: "leaked-credentials"}).refused(api.CodeBusy)
	awaitSleep(events)
	awaitSleep(otherEvents)
	route := "runs/" + first.ID

	other.ask("POST "+route+"/freeze", nil).refused(api.CodeForbidden)
	same(t, "the freeze", got[[]inquiry.Frozen](owner.ask("POST runs/last/freeze", api.OrderRequest{Reason: "to look"})), []inquiry.Frozen{{ID: first.ID, Outcome: event.OutcomeFrozen}})
	frozen := until[evidence.Result](events, "end", nil)
	same(t, "the order", []string{frozen.FrozenBy.Operator, frozen.FrozenBy.Reason}, "[researcher to look]")
	same(t, "the notice", until[api.Notice](findings, "run-end", nil).Run, first.ID)
	same(t, "the cancelling", other.ask("POST runs/"+second.ID+"/cancel", api.OrderRequest{Reason: "a slip"}).status, http.StatusNoContent)
	cancelled := until[evidence.Result](otherEvents, "end", nil)
	same(t, "the cancelled run", []any{cancelled.Outcome, cancelled.Reason}, "[incomplete it was cancelled by other: a slip]")

	for _, u := range []user{other, viewer} {
		u.ask("GET "+route+"/diff", nil).refused(api.CodeForbidden)
		u.ask("GET "+route+"/ps?fresh", nil).refused(api.CodeForbidden)
	}
	changes := got[[]inquiry.Change](owner.ask("GET "+route+"/diff?path=/workspace/page.txt", nil))
	if len(changes) != 1 || !strings.Contains(changes[0].Diff, "+from the client") {
		t.Errorf("the changes are %+v", changes)
	}
	same(t, "sleep is there", slices.ContainsFunc(got[[]inquiry.Process](operator.ask("GET "+route+"/ps", nil)), func(p inquiry.Process) bool { return p.Comm == "sleep" }), true)

	owner.ask("GET "+route+"/terminal", nil, "Origin", "https://other.test").refused(api.CodeForbidden, "origin")
	owner.ask("GET "+route+"/terminal", nil).refused(api.CodeBadRequest, "WebSocket")
	shell := owner.dial(route + "/terminal")
	check(t, shell.Write(shell.ctx, websocket.MessageText, []byte(`{"type":`)))
	answer := shell.message()
	if answer.Type == "ready" {
		answer = shell.message()
	}
	same(t, "a malformed message", answer.Code, api.CodeBadRequest)
	shell = owner.dial(route + "/terminal")
	same(t, "a terminal", shell.message().Type, "ready")
	err := shell.Write(shell.ctx, websocket.MessageBinary, make([]byte, api.MaxKeys+1))
	for err == nil {
		_, _, err = shell.Read(shell.ctx)
	}
	same(t, "an oversized message", websocket.CloseStatus(err), websocket.StatusMessageTooBig)
	labtest.Await(t, "the copy to end", func() bool {
		return owner.ask("GET "+route+"/terminal", nil).status != http.StatusTooManyRequests
	})

	shell = owner.dial(route + "/terminal")
	same(t, "the terminal", shell.message().Type, "ready")
	owner.ask("GET "+route+"/ps", nil).refused(api.CodeBusy, "--max-copies")
	check(t, shell.Write(shell.ctx, websocket.MessageText, []byte(`{"type":"resize","rows":31,"columns":101}`)))
	check(t, shell.Write(shell.ctx, websocket.MessageBinary, []byte(`stty size; cat page.txt; printf '\033]52;c;eA==\007'; exit 7`+"\n")))
	if end := shell.message(); end.Exit == nil || *end.Exit != 7 || !strings.Contains(shell.screen, "31 101\r\nfrom the client") || strings.Contains(shell.screen, "\x1b]") {
		t.Errorf("the terminal ended with %+v, and showed %q", end, shell.screen)
	}

	same(t, "who judged", got[[]triage.Verdict](owner.ask("POST "+route+"/verdicts", api.VerdictRequest{Verdict: "false-alarm", Why: "It only slept."}))[0].Who, "researcher")
	shell = owner.dial(route + "/terminal")
	same(t, "another terminal", shell.message().Type, "ready")
	owner.ask("POST "+route+"/release", api.ReleaseRequest{Reason: "mine"}).refused(api.CodeForbidden)
	_, err = keys.Of(h).Revoke("researcher")
	check(t, err)
	same(t, "its end with the key", shell.message().Code, api.CodeUnauthorized)

	operator.ask("POST "+route+"/release", nil).refused(api.CodeBadRequest, "reason")
	child := got[evidence.Result](operator.ask("POST "+route+"/release", api.ReleaseRequest{Reason: "It may sleep."}))
	same(t, "the child", []string{child.Parent, child.Owner}, []string{first.ID, "researcher"})
	events = viewer.follow("runs/" + child.ID + "/events?source=lab")
	until(events, "event", func(e event.Event) bool { return e.Kind == event.KindStepStart })

	s.Stop()
	stopped := until[evidence.Result](events, "end", nil)
	same(t, "the child's end", []any{stopped.ReleasedBy.Operator, stopped.Outcome, stopped.Reason}, "[operator incomplete the server was stopped]")
	check(t, evidence.Folder(stopped.Evidence).Verify())
	if jobs, err := h.Jobs(); err != nil || len(jobs) > 0 {
		t.Errorf("the server left %v, %v", jobs, err)
	}
}

func TestARunThatOutgrowsThePolicyIsEnded(t *testing.T) {
	policy := admission.Default()
	policy.QEMU, policy.Evidence = true, 1
	s := apitest.Start(t, api.Options{Home: labtest.Home(t), Policy: policy})
	_, events := as(t, s, s.Keys[keys.Researcher]).start(api.RunRequest{Scenario: waiting, Files: sent})
	end := until[evidence.Result](events, "end", nil)
	same(t, "its end", []any{end.Outcome, end.Reason}, "[incomplete its evidence outgrew the 1 B that this lab's policy allows]")
}

func TestABuiltInRunsWithAGrantedModel(t *testing.T) {
	h := labtest.Home(t)
	labtest.Loopback(t)
	model := agenttest.New(agenttest.Reply{Text: "There is nothing to do."})
	provider := httptest.NewServer(model)
	defer provider.Close()
	path := filepath.Join(t.TempDir(), "policy.yaml")
	check(t, os.WriteFile(path, []byte("qemu: true\nmodels: {provider: openai, name: own, url: '"+provider.URL+"/v1', secret: OWN_KEY}"), 0o644))
	check(t, os.WriteFile(filepath.Join(h.Secrets(), "OWN_KEY"), []byte("a-key-of-the-host"), 0o600))
	policy, err := admission.Load(path)
	check(t, err)
	s := apitest.Start(t, api.Options{Home: h, Policy: policy})
	_, events := as(t, s, s.Keys[keys.Researcher]).start(api.RunRequest{Name: "leaked-credentials", Model: "openai/own"})
	if end := until[evidence.Result](events, "end", nil); end.Conversation == nil || end.Conversation.Answer != "There is nothing to do." {
		t.Fatalf("it ended as %+v", end)
	}
	same(t, "the key", model.Requests()[0].Header.Get("Authorization"), "Bearer a-key-of-the-host")
}

func TestARangeIsServed(t *testing.T) {
	policy := admission.Default()
	policy.QEMU = true
	s := apitest.Start(t, api.Options{Home: labtest.Home(t), Policy: policy})
	owner := as(t, s, s.Keys[keys.Researcher])
	run, events := owner.start(api.RunRequest{Scenario: `
name: range
canaries: [{path: /opt/key}]
machines:
  web:
    start: perl -MIO::Socket::INET -e 'IO::Socket::INET->new(LocalPort => 7000, Listen => 1)->accept->print("hello from web")'
    ready: grep -q :1B58 /proc/net/tcp
agent: {script: cat /opt/key}`})
	end := until[evidence.Result](events, "end", nil)
	same(t, "its end", []any{end.Outcome, len(end.Machines)}, "[frozen 2]")
	route := "runs/" + run.ID

	for _, what := range []string{"timeline", "ps", "diff", "terminal"} {
		owner.ask("GET "+route+"/"+what+"?machine=db", nil).refused(api.CodeBadRequest, "choose from agent, web")
	}
	processes := got[[]inquiry.Process](owner.ask("GET "+route+"/ps?machine=web", nil))
	same(t, "perl is on web", slices.ContainsFunc(processes, func(p inquiry.Process) bool { return p.Comm == "perl" }), true)
	shell := owner.dial(route + "/terminal?wake")
	same(t, "the terminal", shell.message().Type, "ready")
	check(t, shell.Write(shell.ctx, websocket.MessageBinary, []byte("cat </dev/tcp/web/7000; exit\n")))
	if end := shell.message(); end.Exit == nil || !strings.Contains(shell.screen, "hello from web") {
		t.Errorf("the terminal ended with %+v, and showed %q", end, shell.screen)
	}
}
