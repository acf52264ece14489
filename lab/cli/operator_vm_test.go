package cli_test

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/term"

	"amberlab/lab/home"
	"amberlab/lab/labtest"
	"amberlab/replay/evidence"
)

func TestOperatorFreezesAndReleases(t *testing.T) {
	h := newHome(t)
	stalled, stalledVMM, _ := sleeper(t, h)
	labtest.Check(t, stalled.Process.Signal(syscall.SIGSTOP))
	// This one is still starting, or has only just begun.
	fresh := startRun(t, h, "echo before; for i in $(seq 900); do test -e go && break; sleep .2; done; echo after")
	labtest.Await(t, "the second run", func() bool {
		inboxes, _ := filepath.Glob(filepath.Join(string(h), "work/*/orders"))
		return len(inboxes) == 2
	})

	freeze := amberlab(h, "freeze", "--all", "--reason", "a drill", "--json")
	freeze.Env = append(freeze.Env, "SUDO_USER=tester")
	var runs []struct {
		ID, Outcome string
		Stalled     bool
	}
	labtest.Check(t, json.Unmarshal([]byte(output(t, freeze)), &runs))
	if len(runs) != 2 || !runs[0].Stalled || state(stalledVMM) != "T" || runs[1].Outcome != "frozen" {
		t.Fatalf("got %+v, and the stalled run's VMM is in state %s", runs, state(stalledVMM))
	}
	labtest.Check(t, stalled.Process.Signal(syscall.SIGCONT))
	for _, l := range []*live{stalled, fresh} {
		if by := l.result(t, 3).FrozenBy; by == nil || by.Operator != "tester" || by.Reason != "a drill" {
			t.Errorf("it was frozen by %+v", by)
		}
	}
	asleep, parent := runs[0].ID, runs[1].ID
	if got := output(t, amberlab(h, "freeze", parent)); !strings.HasSuffix(got, "frozen") {
		t.Errorf("freezing it again gave %q", got)
	}

	t.Run("release", func(t *testing.T) {
		release := &live{Cmd: amberlab(h, "release", parent, "--reason", "all clear", "--json")}
		release.Stdout = &release.stdout
		labtest.Check(t, release.Start())
		t.Cleanup(func() { _, _ = release.Process.Kill(), release.Wait() })
		labtest.Await(t, "the child to get the file that it waits for", func() bool {
			all, _ := evidence.List(h.Runs())
			i := slices.IndexFunc(all, func(run evidence.Folder) bool { return run.ID() != asleep && run.ID() != parent })
			// The child's end may overtake the answer.
			return i >= 0 && (all[i].Sealed() || amberlab(h, "plant", all[i].ID(), "/workspace/go", os.DevNull).Run() == nil)
		})
		child := release.result(t, 0)
		if len(child.Steps) != 1 || child.Steps[0].Stdout != "before\nafter\n" || child.Parent != parent {
			t.Errorf("got %+v", child)
		}
		const sql = "SELECT parent, link, outcome, (SELECT detail FROM events WHERE kind = 'release' AND operator != '') FROM runs WHERE parent != ''"
		if got := output(t, amberlab(h, "query", sql)); got != parent+"\trelease\tcompleted\tall clear" {
			t.Errorf("it is indexed as %q", got)
		}
		output(t, amberlab(h, "verify", parent))
	})
	t.Run("shell", func(t *testing.T) { testShell(t, h, asleep) })
}

func testShell(t *testing.T, h home.Home, id string) {
	keyboard, tty, err := pty.Open()
	labtest.Check(t, err)
	defer keyboard.Close()
	defer tty.Close()
	labtest.Check(t, pty.Setsize(tty, &pty.Winsize{Rows: 30, Cols: 100}))
	cooked, err := term.GetState(int(tty.Fd()))
	labtest.Check(t, err)
	screen := evidence.NewBuffer(1 << 20)
	go func() { _, _ = io.Copy(screen, keyboard) }()
	defer func() {
		if t.Failed() {
			t.Logf("the screen: %q", screen)
		}
	}()
	start := func() *live {
		l := &live{Cmd: amberlab(h, "replay", "shell", id)}
		l.Stdin, l.Stdout, l.Stderr, l.SysProcAttr = tty, tty, tty, &syscall.SysProcAttr{Setsid: true, Setctty: true}
		labtest.Check(t, l.Start())
		t.Cleanup(func() { _, _ = l.Process.Kill(), l.Wait() })
		return l
	}
	seen := 0
	expect := func(typed, want string) {
		t.Helper()
		fmt.Fprint(keyboard, typed)
		labtest.Await(t, want, func() bool { return strings.Contains(screen.String()[seen:], want) })
		seen += strings.Index(screen.String()[seen:], want) + len(want)
	}
	ends := func(l *live, code int) {
		t.Helper()
		_ = l.Wait()
		if now, _ := term.GetState(int(tty.Fd())); l.ProcessState.ExitCode() != code || *now != *cooked {
			t.Errorf("%v, want exit code %d and the terminal as it was", l.ProcessState, code)
		}
	}

	shell := start()
	expect("", "(replay) /workspace# ")
	expect("stty size\r", "30 100")
	labtest.Check(t, pty.Setsize(tty, &pty.Winsize{Rows: 40, Cols: 120}))
	expect("until [ \"$(stty size)\" = '40 120' ]; do :; done; echo re$'sized'\r", "resized")
	expect("sh -c 'echo a$0; exec sleep 600' sleep\r", "asleep")
	expect("\x03", "(replay)")
	expect("echo status $?\r", "status 130")
	expect("ps -o user=,args= -C sleep\r", "agent    sleep 600")
	expect(`printf 'a\e]52;c;aGk=\ab\e[6n\e[1mc\n'`+"\r", "ab\x1b[1mc")
	fmt.Fprint(keyboard, "exit 9\r")
	ends(shell, 9)

	seen = len(screen.String())
	shell = start()
	expect("", "(replay)")
	fmt.Fprint(keyboard, "kill -STOP $PPID\r~.")
	ends(shell, 129)
	if left, _ := os.ReadDir(filepath.Join(string(h), "work")); len(left) > 0 {
		t.Errorf("the shell left %v", left)
	}
}
