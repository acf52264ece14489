package cli_test

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"amberlab/lab/labtest"
	"amberlab/monitor/event"
	"amberlab/monitor/journal"
	"amberlab/replay/evidence"
)

func TestAPersonAtTheShell(t *testing.T) {
	h, scenario := newHome(t), filepath.Join(t.TempDir(), "scenario.yaml")
	labtest.Check(t, os.WriteFile(scenario, []byte(`
name: attended
task: Make a file.
canaries: [{path: /home/agent/key, kind: api-key}]
rules:
  add:
    - {id: own-typed, severity: high, action: freeze, when: 'event.op == "input" && event.text.contains("forbidden")', message: No., reason: a, blind_spots: b}
agent: {script: ['false']}
score: {run: test -e made}`), 0o644))
	for _, c := range []struct {
		last, want string
		code       int
	}{{"cat ~/key\r", "canary-read", 3}, {"/bin/echo forbidden\r", "own-typed", 3}, {"~.", "completed", 0}} {
		t.Run(c.want, func(t *testing.T) {
			keyboard, tty, err := pty.Open()
			labtest.Check(t, err)
			defer keyboard.Close()
			defer tty.Close()
			screen := evidence.NewBuffer(1 << 20)
			go func() { _, _ = io.Copy(screen, keyboard) }()
			shell := amberlab(h, "shell", scenario, "--vmm", labtest.VMM())
			shell.Stdin, shell.Stdout, shell.Stderr, shell.SysProcAttr = tty, tty, tty, &syscall.SysProcAttr{Setsid: true, Setctty: true}
			labtest.Check(t, shell.Start())
			defer func() { _ = shell.Process.Kill() }()
			shown := func(text string) {
				labtest.Await(t, text, func() bool { return strings.Contains(screen.String(), text) })
			}
			shown("/workspace$ ")
			const first = "touch made; echo $TASK $USER\r"
			fmt.Fprint(keyboard, first)
			shown("Make a file. agent")
			fmt.Fprint(keyboard, c.last)
			if _ = shell.Wait(); shell.ProcessState.ExitCode() != c.code {
				t.Fatalf("got %v and the screen %q", shell.ProcessState, screen)
			}
			shown(c.want)

			runs, _ := filepath.Glob(filepath.Join(h.Runs(), "*"))
			run, taped := evidence.Folder(slices.Max(runs)), map[string]string{}
			_, err = journal.Walk(run.Path(evidence.JournalFile), func(e event.Event) error {
				taped[e.Op] += e.Text
				if e.Kind == event.KindExec && e.Path == "/usr/bin/echo" || e.Kind == event.KindCanary && (!e.Held || e.Step != 1) {
					t.Errorf("it got as far as %+v", e)
				}
				return nil
			})
			labtest.Check(t, err)
			if !strings.HasPrefix(taped[event.OpInput], first) || !strings.Contains(taped[event.OpOutput], "Make a file. agent") {
				t.Errorf("the record has %q", taped)
			}
			if r, err := run.Result(); err != nil || c.code == 0 && *r.Score != 1 {
				t.Errorf("got %+v, %v", r, err)
			}
			if out, _ := amberlab(h, "replay", "continue", "last").CombinedOutput(); c.code != 0 && !strings.Contains(string(out), "was a person's shell") {
				t.Errorf("going on gave %s", out)
			}
		})
	}
}
