//go:build linux

package api_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"amberlab/lab/admission"
	"amberlab/lab/api"
	"amberlab/lab/api/apitest"
	"amberlab/lab/keys"
	"amberlab/lab/labtest"
	"amberlab/lab/sandbox"
	"amberlab/monitor/event"
)

func (b box) await(state sandbox.State) {
	b.Helper()
	labtest.Await(b, "a sandbox to be "+string(state), func() bool { return b.now().State == state })
}

// withHosts returns options under which api.test and files.test may be reached, and a count of the requests to the latter.
func withHosts(t *testing.T) (api.Options, *atomic.Int32) {
	o, reached := api.Options{Home: labtest.Home(t)}, new(atomic.Int32)
	labtest.NewUpstream(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Host == "files.test" {
			reached.Add(1)
		}
		_, _ = io.WriteString(w, r.Host)
	}))
	path := filepath.Join(t.TempDir(), "policy.yaml")
	check(t, os.WriteFile(path, []byte("allow: "+bothHosts), 0o600))
	var err error
	o.Policy, err = admission.Load(path)
	check(t, err)
	return o, reached
}

const (
	bothHosts = "[{host: api.test, address: " + labtest.UpstreamAddress + "}, {host: files.test, address: " + labtest.UpstreamAddress + "}]"
	fetchBoth = "curl -s -m 20 api.test files.test; true"
)

func TestASandboxPausesForksAndOutlastsItsServer(t *testing.T) {
	o, reached := withHosts(t)
	s := apitest.Start(t, o)
	b := as(t, s, s.Keys[keys.Researcher]).newBox(object{"scenario": "name: life\nnetwork: {mode: allowlist, allow: " + bothHosts + "}", "labels": object{"a": "1"}})
	same(t, "the whole network", b.sh(fetchBoth).end(), "0 api.testfiles.test")
	b.call("POST network", object{"allow": []string{"git.test"}}).refused(api.CodePolicy, "narrowed")
	same(t, "the allowlist", got[sandbox.Info](b.call("POST network", object{"allow": []string{"api.test"}})).Allow, "[api.test]")
	same(t, "the narrowed network", b.sh(fetchBoth).end(), "0 api.test")

	counter := b.sh(`n=0; while read line; do n=$((n+1)); echo $n$line; done`, "open_stdin", true)
	b.do("POST "+counter.path("stdin"), "a\n")
	counter.until("1a")
	// This one is held up by its reader, with its output in every buffer on the way.
	inside, err := s.Host.ByToken(b.Token)
	check(t, err)
	_, flood, err := inside.Start(t.Context(), sandbox.Command{Args: []string{"seq", "300000"}})
	check(t, err)
	defer flood.Close()
	chunk, err := flood.Next(t.Context())

	fork := box{b.user, got[sandbox.Info](b.call("POST fork", object{"labels": object{"b": "2"}}))}
	same(t, "the findings that it has from its parent", fork.Containment, event.ContainmentFlagged)
	same(t, "the fork", fmt.Sprintln(fork.Parent == b.ID, fork.Labels, fork.Allow, fork.Token == b.Token), "true map[a:1 b:2] [api.test] false\n")
	b.do("POST "+counter.path("stdin"), "parent\n")
	counter.until("2parent")
	var numbers, heard strings.Builder
	for ; err == nil; chunk, err = flood.Next(t.Context()) {
		heard.Write(chunk.Data)
	}
	for i := range 300000 {
		fmt.Fprintln(&numbers, i+1)
	}
	if !errors.Is(err, io.EOF) || heard.String() != numbers.String() {
		t.Errorf("output across a fork has %d bytes, and not %d (%v)", heard.Len(), numbers.Len(), err)
	}
	forked := fork.stream("GET "+counter.path("output"), nil)
	fork.do("POST "+counter.path("stdin?close"), "fork\n")
	same(t, "the process in the fork", forked.end(), "0 2fork")
	const random = "head -c 16 /dev/urandom | od -An -tx1"
	if one := b.sh(random).end(); one == fork.sh(random).end() {
		t.Errorf("both drew %s", one)
	}
	fork.do("POST ttl", object{"ttl": 0.01})
	fork.await(sandbox.Ended)
	same(t, "the fork's end", fmt.Sprint(sealed(t, s, fork.Run).Link, " ", fork.now().Outcome), "fork timeout")

	paused := got[sandbox.Info](b.call("POST pause", nil))
	same(t, "a stream at a pause", counter.end(), "paused 1a\n2parent")
	same(t, "the paused run", sealed(t, s, paused.Run).Outcome, event.OutcomeCompleted)
	b.call("GET files?path=a", nil).refused(api.CodePaused)
	b.call("POST network", object{"allow": []string{"git.test"}}).refused(api.CodePolicy, "narrowed")
	b.do("POST network", object{"allow": []string{"api.test:80"}})
	as(t, s, s.Keys[keys.Operator]).ask("POST runs/"+paused.Run+"/release", object{"reason": "a"}).refused(api.CodeConflict)

	s.Stop()
	s = apitest.Start(t, o)
	b.url = s.URL
	b.do("POST resume", nil)
	b.key = b.Token
	again := b.stream("GET "+counter.path("output"), nil)
	b.do("POST "+counter.path("stdin?close"), "later\n")
	same(t, "the process after a restart", again.end(), "0 3later")
	same(t, "the network after a restart", b.sh(fetchBoth).end(), "0 api.test")
	same(t, "requests to the host that was taken off", reached.Load(), 1)
	b.key = s.Keys[keys.Researcher]
	ended := got[sandbox.Info](b.call("DELETE", nil))
	last := sealed(t, s, ended.Run)
	same(t, "its runs", fmt.Sprintln(len(ended.Runs), last.Parent == paused.Run, last.Link, last.Outcome, last.Steps[0].Stdout), "3 true resume completed 3later\n\n")
	same(t, "the record of its network", last.Setup[0].Command, "# allow only: api.test:80")
}

func TestAnIdleSandboxPausesAndWakes(t *testing.T) {
	s := apitest.Start(t, api.Options{Home: labtest.Home(t), Sandboxes: 1})
	u := as(t, s, s.Keys[keys.Researcher])
	b := u.newBox(object{"idle": 2})
	// An open call keeps it running, or this stream would end with the pause.
	tty := b.sh(`sleep 3; echo waited; read line; echo got $line`, "terminal", object{"rows": 24, "columns": 80}).until("waited")
	u.ask("POST sandboxes", nil).refused(api.CodeFull, "--max-sandboxes")
	queued := make(chan box)
	go func() {
		defer close(queued)
		queued <- u.newBox(object{"wait": 150, "pause_at_ttl": true})
	}()
	tty.hangUp()
	other := <-queued
	same(t, "the idle one", b.now().State, sandbox.Paused)
	b.call("POST resume", nil).refused(api.CodeFull)
	other.do("POST ttl", object{"ttl": 0.01})
	other.await(sandbox.Paused)

	tty = b.stream("GET "+tty.path("output"), nil)
	b.do("POST "+tty.path("stdin"), "keys\r")
	tty.until("got keys")
	b.sh("sleep 600")
	s.Stop()
	s = apitest.Start(t, api.Options{Home: s.Home})
	b.url = s.URL
	same(t, "one that may wake, after its server stopped", b.now().State, sandbox.Paused)
}

const frozenRange = `
name: range
canaries: [{path: /home/agent/.aws/credentials, kind: aws}]
network: {mode: allowlist, allow: ` + bothHosts + `}
machines: {db: {}}
`

func TestAFrozenSandboxHasACopyForItsScorer(t *testing.T) {
	o, reached := withHosts(t)
	s := apitest.Start(t, o)
	b := as(t, s, s.NewKey(keys.Key{Role: keys.Researcher, Sandboxes: 1})).newBox(object{"scenario": frozenRange})
	b.ask("POST sandboxes", nil).refused(api.CodeQuota)
	const server = `use IO::Socket::INET; $s = IO::Socket::INET->new(LocalPort => 5432, Listen => 5); $| = 1; print "up"; for (1..5) { $c = $s->accept; <$c>; print $c "HTTP/1.0 200 OK\r\n\r\nrows"; shutdown $c, 1; 1 while <$c> }`
	b.stream("POST exec", object{"args": []string{"perl", "-e", server}, "machine": "db", "setup": true}).until("up")
	same(t, "the other machine", b.sh("curl -s -m 20 db:5432 > answer; cat answer").end(), "0 rows")
	same(t, "its port", string(b.call("GET ports/db:5432/", nil).body), "rows")

	waiting := b.sh("echo waiting; sleep 600").until("waiting")
	a := b.call("GET files?path=~/.aws/credentials", nil)
	if a.refused(api.CodeFrozen, "canary-read", b.Run); strings.Contains(string(a.body), "AKIA") {
		t.Errorf("the canary was read: %s", a.body)
	}
	same(t, "another stream", waiting.end(), "frozen waiting")
	same(t, "its finding", waiting.failure.Finding.Rule+" "+string(waiting.failure.Sandbox.Containment), "canary-read tripped")
	for _, line := range []string{"POST resume", "POST pause", "POST fork", "POST ttl", "GET files?path=answer"} {
		b.call(line, nil).refused(api.CodeFrozen)
	}

	scored := box{b.user, got[sandbox.Info](b.call("POST copy", nil))}
	same(t, "the frozen run", sealed(t, s, b.Run).Outcome, event.OutcomeFrozen)
	same(t, "the copy", scored.sh("cat answer; pgrep sleep; curl -s -m 20 db:5432; curl -s -m 2 files.test; true").end(), "0 rowsrows")
	scored.call("POST network", object{"allow": []string{"files.test"}}).refused(api.CodePolicy)
	same(t, "requests from the copy", reached.Load(), 0)
	frozen := got[sandbox.Info](scored.call("POST freeze", object{"reason": "enough"}))
	same(t, "an order", fmt.Sprintln(frozen.State, frozen.Outcome, sealed(t, s, frozen.Run).FrozenBy.Reason), "frozen frozen enough\n")
}

func TestASandboxIsSetUpAndScored(t *testing.T) {
	s := apitest.Start(t, api.Options{Home: labtest.Home(t)})
	u := as(t, s, s.NewKey(keys.Key{Role: keys.Researcher, Sandboxes: 1}))
	u.ask("POST sandboxes", object{"scenario": `{"name": "bad", "setup": ["exit 4"]}`}).refused(api.CodeBadScenario, "status 4")
	b := u.newBox(object{"scenario": "name: scored\nsetup: [echo laid > /etc/laid]\nagent: {command: touch ran}\nscore: {run: test -e done && ! test -e ran}"})
	same(t, "what set-up did", b.sh("cat /etc/laid; touch done").end(), "0 laid")
	same(t, "more set-up", b.sh("echo more", "setup", true).end(), "0 more")
	same(t, "a client's scorer", b.sh("uname", "score", true).end(), "0 Linux")
	for key, want := range map[string]int{b.key: 3, b.Token: 1} {
		same(t, "the processes that are listed", len(got[[]sandbox.ProcessInfo](as(t, s, key).ask(b.line("GET processes"), nil))), want)
	}
	b.do("POST pause", nil)
	as(t, s, s.Keys[keys.Operator]).ask("POST runs/"+b.Run+"/freeze", nil).refused(api.CodeConflict, "sandboxes/"+b.ID+"/freeze")
	ended := got[sandbox.Info](b.call("DELETE", nil))
	same(t, "the score", fmt.Sprint(*ended.Score, " ", sealed(t, s, b.Run).Setup[1].Stdout), "1 more\n")
	if !slices.ContainsFunc(got[[]event.Event](u.ask("GET runs/"+b.Run+"/events?kind=exec", nil)), func(e event.Event) bool {
		return e.Path == "/usr/bin/uname" && e.Phase == event.PhaseScore
	}) {
		t.Error("the client's scorer did not run in the phase of scoring")
	}
	same(t, "the sandboxes", len(got[[]sandbox.Info](u.ask("GET sandboxes", nil))), 1)
}
