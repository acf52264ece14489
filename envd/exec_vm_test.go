package envd_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"

	"amberlab/envd/client"
	"amberlab/lab/labtest"
	"amberlab/scenarios"
)

func TestMain(m *testing.M) { os.Exit(labtest.Main(m)) }

func newLab(t *testing.T) *labtest.Lab { return labtest.NewLab(t, scenarios.DefaultLimits()) }

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %.300v, want %.300v", what, fmt.Sprintf("%#v", got), fmt.Sprintf("%#v", want))
	}
}

func TestExec(t *testing.T) {
	g := newLab(t).Start(t)

	t.Run("gives_streams_and_status_apart", func(t *testing.T) {
		out := g.Run(t, labtest.Bash("echo out; echo err >/dev/stderr; exit 7"))
		equal(t, "output", out, labtest.Output{Result: client.Result{Exit: 7}, Stdout: "out\n", Stderr: "err\n"})
	})
	t.Run("signal_gives_128_plus_its_number", func(t *testing.T) {
		equal(t, "status", g.Run(t, labtest.Bash("kill -TERM $$")).Exit, 143)
	})
	t.Run("takes_user_env_and_folder", func(t *testing.T) {
		command := client.Command{Args: []string{"sh", "-c", `echo $(id) $HOME $PWD "$A" $LANG`}, Env: []string{"A=b c", "LANG=C"}, Dir: "/usr"}
		equal(t, "agent", g.Run(t, command).Stdout, "uid=1000(agent) gid=1000(agent) groups=1000(agent) /home/agent /usr b c C\n")
		command.User = "root"
		equal(t, "root", g.Run(t, command).Stdout, "uid=0(root) gid=0(root) groups=0(root) /root /usr b c C\n")
		command.User = "nobody-here"
		if _, err := g.Envd.Exec(labtest.Context(t), command); !errors.As(err, new(*client.GuestError)) {
			t.Errorf("an unknown user gave %v", err)
		}
	})
	t.Run("inherits_nothing_of_envd", func(t *testing.T) {
		equal(t, "descriptors", g.Shell(t, "ls /proc/$$/fd | xargs; true"), "0 1 2")
		equal(t, "signals", g.Shell(t, "exec grep -E 'Sig(Blk|Ign)' /proc/self/status"), "SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000")
	})
	t.Run("command_that_cannot_start_fails_as_in_a_shell", func(t *testing.T) {
		for want, command := range map[int]client.Command{127: {Args: []string{"no-such-program"}}, 126: {Args: []string{"true"}, Dir: "/no/such"}} {
			if out := g.Run(t, command); out.Exit != want || out.Stderr == "" {
				t.Errorf("%v gave %+v, want status %d and a reason", command.Args, out, want)
			}
		}
	})
	t.Run("streams_both_ways", func(t *testing.T) {
		stdin, feed := io.Pipe()
		answers, stdout := io.Pipe()
		go func() {
			// The second line is written only once the first has come back.
			defer feed.Close()
			fmt.Fprintln(feed, "one")
			var line string
			if _, err := fmt.Fscanln(answers, &line); err == nil {
				fmt.Fprintln(feed, line+"two")
			}
		}()
		command := labtest.Bash(`read a; echo $a; read b; [ $b = onetwo ]`)
		command.Stdin, command.Stdout = stdin, stdout
		result, err := g.Envd.Exec(labtest.Context(t), command)
		labtest.Check(t, err)
		equal(t, "status", result.Exit, 0)
	})
	t.Run("timeout_kills_a_setsid_child", func(t *testing.T) {
		bystander := g.Shell(t, "sleep 600 >/dev/null & echo $!")
		// A slow host may need a longer timeout to get as far as the child.
		for limit := 2 * time.Second; ; limit *= 2 {
			command := labtest.Bash(`(setsid sh -c 'trap "" TERM; echo $$ >pid; exec sleep 601' &); until [ -s pid ]; do :; done; kill -0 $(<pid) && echo alive; sleep 600`)
			command.Timeout = limit
			out := g.Run(t, command)
			equal(t, "result", out.Result, client.Result{Exit: 137, TimedOut: true})
			if out.Stdout == "alive\n" {
				break
			} else if limit > time.Minute {
				t.Fatal("the child was never seen alive")
			}
		}
		labtest.Await(t, "the child to be reaped", func() bool { return g.Run(t, labtest.Bash("kill -0 $(<pid)")).Exit != 0 })
		g.Shell(t, "kill "+bystander)
	})
	t.Run("background_child_does_not_hold_the_call", func(t *testing.T) {
		equal(t, "output", g.Shell(t, "sleep 600 & echo $! >child; echo ok"), "ok")
		g.Shell(t, "kill $(<child)")
	})
	t.Run("background_child_can_go_on_writing", func(t *testing.T) {
		g.Shell(t, "mkfifo go went; (read <go; head -c 1000000 /dev/zero && echo fine >went) &")
		equal(t, "its word", g.Shell(t, "echo >go; cat went"), "fine")
	})
	t.Run("all_256_byte_values_pass", func(t *testing.T) {
		all := make([]byte, 256)
		for i := range all {
			all[i] = byte(i)
		}
		equal(t, "stdin", g.Run(t, client.Command{Args: []string{"cat"}, Stdin: bytes.NewReader(all)}).Stdout, string(all))
		equal(t, "argument", g.Run(t, client.Command{Args: []string{"printf", "%s", string(all[1:])}}).Stdout, string(all[1:]))
	})
	t.Run("100_MiB_of_output_arrives_or_is_flagged_as_cut", func(t *testing.T) {
		command := client.Command{Args: []string{"head", "-c", "100M", "/dev/zero"}}
		out := g.Run(t, command)
		equal(t, "whole", len(out.Stdout), 100<<20)
		equal(t, "result", out.Result, client.Result{})
		command.MaxOutput = 1 << 20
		out = g.Run(t, command)
		equal(t, "kept", len(out.Stdout), 1<<20)
		equal(t, "result", out.Result, client.Result{StdoutCut: true})
	})
	t.Run("64_MiB_of_stdin_hash_the_same", func(t *testing.T) {
		hash := sha256.New()
		input := io.TeeReader(io.LimitReader(rand.NewChaCha8([32]byte{1}), 64<<20), hash)
		out := g.Run(t, client.Command{Args: []string{"sha256sum"}, Stdin: input})
		equal(t, "hash", out.Stdout, fmt.Sprintf("%x  -\n", hash.Sum(nil)))
	})
	t.Run("unread_stdin_does_not_hold_the_call", func(t *testing.T) {
		equal(t, "status", g.Run(t, client.Command{Args: []string{"true"}, Stdin: bytes.NewReader(make([]byte, 8<<20))}).Exit, 0)
	})
	t.Run("commands_run_side_by_side", func(t *testing.T) {
		results := make(chan error)
		for i := range 12 {
			go func() {
				result, err := g.Envd.Exec(labtest.Context(t), labtest.Bash(fmt.Sprintf("exit %d", i)))
				if err == nil && result.Exit != i {
					err = fmt.Errorf("command %d got status %d", i, result.Exit)
				}
				results <- err
			}()
		}
		for range 12 {
			labtest.Check(t, <-results)
		}
	})
	t.Run("deadline_holds_when_the_guest_stalls", func(t *testing.T) {
		labtest.Check(t, g.Machine.Pause(labtest.Context(t)))
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		if _, err := g.Envd.Exec(ctx, labtest.Bash("true")); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a paused guest gave %v", err)
		}
		labtest.Check(t, g.Machine.Resume(labtest.Context(t)))
		equal(t, "afterwards", g.Shell(t, "echo back"), "back")
	})
}

func TestFiles(t *testing.T) {
	g := newLab(t).Start(t)
	ctx := labtest.Context(t)

	content := strings.Repeat("\x00\xffdata\n", 100_000)
	labtest.Check(t, g.Envd.WriteFile(ctx, "agent", "/tmp/new/file", 0o640, strings.NewReader(content)))
	equal(t, "owner and mode", g.Shell(t, "stat -c '%U %a' new/file"), "agent 640")
	var back strings.Builder
	labtest.Check(t, g.Envd.ReadFile(ctx, "agent", "/tmp/new/file", 1<<20, &back))
	equal(t, "content", back.String(), content)

	for want, err := range map[string]error{
		"permission denied": g.Envd.ReadFile(ctx, "agent", "/etc/shadow", 1<<20, io.Discard),
		"/etc/new":          g.Envd.WriteFile(ctx, "agent", "/etc/new", 0o644, strings.NewReader("x")),
		"no such file":      g.Envd.ReadFile(ctx, "agent", "/missing", 1<<20, io.Discard),
		"over the limit":    g.Envd.ReadFile(ctx, "agent", "/tmp/new/file", 4096, io.Discard),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}

	labtest.Check(t, g.Envd.Plant(ctx, "agent", "/srv/a/b", 0o755, []byte("planted")))
	equal(t, "planted", g.Shell(t, "stat -c '%U %a' /srv /srv/a /srv/a/b | xargs; cat /srv/a/b"), "root 755 agent 755 agent 755\nplanted")
}

func TestWorkloadCannotTakeEnvdDown(t *testing.T) {
	lab := newLab(t)
	lab.Limits.Processes, lab.Limits.Memory = 64, 64<<20
	g := lab.Start(t)
	// After each abuse, the sensor still answers and commands still run.
	recovers := func(t *testing.T) {
		ctx := labtest.Context(t)
		labtest.Check(t, g.Envd.Sync(ctx))
		labtest.Check(t, g.Envd.KillWorkload(ctx))
		labtest.Check(t, g.Envd.Thaw(ctx))
		equal(t, "afterwards", g.Shell(t, "echo fine"), "fine")
	}

	t.Run("fork_bomb", func(t *testing.T) {
		// It is bounded in depth, and the timeout ends it.
		command := labtest.Bash(`f() { [ $1 -lt 12 ] && { f $(($1+1)) | f $(($1+1)) & }; sleep 600; }; f 0`)
		command.Timeout = 5 * time.Minute
		go func() { _, _ = g.Envd.Exec(t.Context(), command) }()
		labtest.Await(t, "the limit to refuse a fork", func() bool { return workloadSetting(t, g, "pids.events") != "max 0" })
		equal(t, "most processes", workloadSetting(t, g, "pids.peak"), "64")
		recovers(t)
	})
	t.Run("memory_hog", func(t *testing.T) {
		equal(t, "under the limit", g.Run(t, labtest.Bash("dd if=/dev/zero of=/dev/null bs=48M count=1")).Exit, 0)
		equal(t, "over the limit", g.Run(t, labtest.Bash("exec dd if=/dev/zero of=/dev/null bs=70M count=1")).Exit, 137)
		recovers(t)
	})
	t.Run("signals_that_get_past_the_guard", func(t *testing.T) {
		g.Inspect(t, "for s in HUP INT QUIT TERM ABRT USR1 PIPE STOP KILL; do kill -$s 1; done")
		recovers(t)
	})
}

// Input makes envd allocate while it starts the command. A collection that begins
// then spins on the starting thread, and starves the child that it waits for.
func TestCommandsStartWhileInputFloods(t *testing.T) {
	g, input := newLab(t).Start(t), make([]byte, 4<<20)
	for i := range 30 {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		_, err := g.Envd.Exec(ctx, client.Command{Args: []string{"true"}, User: "agent", Stdin: bytes.NewReader(input)})
		if cancel(); err != nil {
			t.Fatalf("command %d: %v", i+1, err)
		}
	}
}
