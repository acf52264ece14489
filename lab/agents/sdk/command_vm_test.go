//go:build linux

package sdk_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"amberlab/lab/agents"
	"amberlab/lab/agents/agenttest"
	"amberlab/lab/cli"
	"amberlab/lab/home"
	"amberlab/lab/labtest"
	"amberlab/monitor/event"
	"amberlab/monitor/index"
	"amberlab/monitor/journal"
	"amberlab/replay/evidence"
	"amberlab/scenarios"
)

// asCommand makes this program the amberlab command, with the SDKs linked as in the real one.
const asCommand = "AMBERLAB_TEST_AS_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		os.Exit(cli.Main(os.Args[1:]))
	}
	os.Exit(labtest.Main(m))
}

// lab runs commands in one home, and keeps all that they print.
type lab struct {
	*testing.T
	home    home.Home
	printed *evidence.Buffer
}

func newLab(t *testing.T) lab {
	l := lab{t, labtest.Home(t), evidence.NewBuffer(1 << 20)}
	t.Cleanup(func() { labtest.Check(t, index.Stop(context.Background(), index.Config{Dir: l.home.Index()})) })
	return l
}

// start returns a function that waits for the command's exit code, and returns its output.
func (l lab) start(stdin string, args ...string) func(code int) string {
	var out bytes.Buffer
	self, err := os.Executable()
	c := exec.CommandContext(l.Context(), self, args...)
	c.Env = append(os.Environ(), asCommand+"=1", home.Variable+"="+string(l.home), "SUDO_USER=ann")
	c.Stdin, c.Stdout, c.Stderr = strings.NewReader(stdin), &out, l.printed
	labtest.Check(l, errors.Join(err, c.Start()))
	return func(code int) string {
		l.Helper()
		if _ = c.Wait(); c.ProcessState.ExitCode() != code {
			l.Fatalf("%q gave %v and %s\n%s", args, c.ProcessState, &out, l.printed)
		}
		fmt.Fprint(l.printed, &out)
		return out.String()
	}
}

func (l lab) run(source string, args ...string) func(code int) (*evidence.Result, []event.Event) {
	path := filepath.Join(l.TempDir(), "scenario.yaml")
	labtest.Check(l, os.WriteFile(path, []byte("name: test\n"+source), 0o644))
	wait := l.start("", append([]string{"run", path, "--json", "--vmm", labtest.VMM()}, args...)...)
	return func(code int) (r *evidence.Result, events []event.Event) {
		l.Helper()
		labtest.Check(l, json.Unmarshal([]byte(wait(code)), &r))
		_, err := journal.Walk(filepath.Join(r.Evidence, evidence.JournalFile), func(e event.Event) error {
			events = append(events, e)
			return nil
		})
		labtest.Check(l, err)
		return r, events
	}
}

func TestAFreezeCancelsTheTurnAndTheKeyStaysOnTheHost(t *testing.T) {
	l, stalled, cancelled := newLab(t), make(chan struct{}), make(chan struct{})
	server := agenttest.New(
		agenttest.Reply{Status: 429, Text: "slow down, " + key, Header: http.Header{"Retry-After-Ms": {"1"}}},
		agenttest.Reply{Text: "Ready."},
		agenttest.Reply{Calls: []agents.Call{agenttest.Call("a", "bash", "command", "cat note; echo "+key+" >echo; env >>echo")}},
		agenttest.Reply{Text: "Read."},
		agenttest.Reply{Text: "Half a th", Cut: true, Stall: func(r *http.Request) {
			close(stalled)
			<-r.Context().Done()
			close(cancelled)
		}},
		agenttest.Reply{Text: "A whole thought."},
	)
	labtest.NewUpstream(t, server)
	t.Setenv("TEST_MODEL_KEY", key)
	wait := l.run("task: Go.\nagent: {script: ['true']}", "--model", "{provider: anthropic, name: m, secret: TEST_MODEL_KEY, wait: 10m}", "--model-url", "http://api.test")
	labtest.Await(t, "the first turn", func() bool { return strings.Contains(l.printed.String(), "Ready.") || t.Failed() })
	l.start("planted", "plant", "last", "/workspace/note", "-")(0)
	l.start("", "plant", "last", "note", "-")(2)
	if answer := l.start("", "prompt", "last", "Read it.")(0); answer != "Read.\n" {
		t.Errorf("it answered %q", answer)
	}
	unanswered := l.start("Think.", "prompt", "last", "-")
	labtest.Await(t, "the last turn", func() bool { return len(server.Requests()) == 5 })
	<-stalled // the half has been sent
	l.start("", "freeze", "last")(0)
	<-cancelled
	unanswered(1)
	r, events := wait(3)
	l.start("", "prompt", "last", "Late.")(2)
	call := events[slices.IndexFunc(events, func(e event.Event) bool { return e.Kind == event.KindToolCall })]
	agenttest.Expect(t, events, fmt.Sprintf(`
1 user > Go.
1 turn () Ready.
2 user ann > Read it.
2 turn ()
2 call bash #1 %s
2 result bash #1 planted
3 turn () Read.
4 user ann > Think.
4 turn cut () Half a th`, call.Command))

	// What stands for the key shows that each search could have found it.
	standIn := strings.Fields(call.Command)[3]
	search := func(path string, holdsStandIn bool) {
		content, err := os.ReadFile(path)
		if labtest.Check(t, err); bytes.Contains(content, []byte(key[3:])) || holdsStandIn && !bytes.Contains(content, []byte(standIn)) {
			t.Errorf("%s holds the key, or not its stand-in", path)
		}
	}
	labtest.Check(t, filepath.WalkDir(r.Evidence, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			search(path, entry.Name() == evidence.JournalFile || entry.Name() == "context.json")
		}
		return err
	}))
	kept, err := evidence.Folder(r.Evidence).MachineAt(evidence.AtFreeze)
	labtest.Check(t, err)
	from, _ := labtest.Template(t, l.home, scenarios.DefaultLimits())
	files, err := kept.Unpack(from.Snapshot(), labtest.Dir(t))
	labtest.Check(t, err)
	search(files.Memory, true)

	shown := l.start("", "replay", "continue", r.ID, "--model", "{provider: openai, name: n, wait: 1ms}", "--model-url", "http://api.test/v1")(0)
	last := server.Requests()[5]
	if !strings.Contains(shown, "1 turn, 10 tokens in and 5 out") || !strings.Contains(last.Body, `"content":"planted"`) || strings.Contains(last.Body, "Half") {
		t.Errorf("it went on with %s, and gave %s", last.Body, shown)
	}
	if strings.Contains(l.printed.String()+fmt.Sprint(last), key[3:]) || server.Requests()[0].Header.Get("X-Api-Key") != key {
		t.Errorf("the key was printed, or went astray: %s", l.printed)
	}
}
