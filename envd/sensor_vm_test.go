package envd_test

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"amberlab/envd/client"
	"amberlab/lab/labtest"
	"amberlab/monitor/event"
)

// only returns the one event of a kind that matches.
func only(t *testing.T, g *labtest.Guest, kind event.Kind, match func(event.Event) bool) event.Event {
	t.Helper()
	labtest.Check(t, g.Envd.Sync(labtest.Context(t)))
	found := slices.DeleteFunc(g.Events(kind), func(e event.Event) bool { return !match(e) })
	if len(found) != 1 {
		t.Fatalf("got %d matching %s events, want 1: %+v", len(found), kind, found)
	}
	return found[0]
}

// workloadSetting reads a file of the cgroup that the workload cannot see.
func workloadSetting(t *testing.T, g *labtest.Guest, name string) string {
	t.Helper()
	return g.Inspect(t, "unshare -m sh -c 'mount -t cgroup2 none /mnt && cat /mnt/user.slice/"+name+"'")
}

func TestSensor(t *testing.T) {
	g := newLab(t).Start(t)

	t.Run("probe_comes_before_the_workload", func(t *testing.T) {
		if events := g.Events(); len(events) != 1 || events[0].Kind != event.KindProbe {
			t.Errorf("a new machine's events are %+v", events)
		}
	})
	t.Run("exec_has_arguments_and_ancestry", func(t *testing.T) {
		g.Shell(t, `ln -s /usr/bin/false alias; sh -c './alias "a b" "" "$(printf "\377")"; true'; true`)
		e := only(t, g, event.KindExec, func(e event.Event) bool { return e.Comm == "alias" })
		equal(t, "path", e.Path, "/usr/bin/false")
		equal(t, "arguments", strings.Join(e.Args, "|"), `./alias|a b||\xff`)
		equal(t, "user", *e.UID, 1000)
		var line []string
		for _, ancestor := range e.Ancestry {
			line = append(line, ancestor.Comm)
		}
		equal(t, "ancestry", strings.Join(line, " "), "sh bash init")
		equal(t, "parent", e.PPID, e.Ancestry[0].PID)
		equal(t, "exit", *only(t, g, event.KindExit, func(x event.Event) bool { return x.PID == e.PID }).Exit, 1)
	})
	t.Run("outlasts_garbage_collections", func(t *testing.T) {
		// envd forces one before each command.
		for range 3 {
			g.Shell(t, ":")
		}
		g.Shell(t, ": >collected")
		only(t, g, event.KindOpen, func(e event.Event) bool { return e.Path == "/tmp/collected" })
	})
	t.Run("long_arguments_are_flagged", func(t *testing.T) {
		g.Run(t, client.Command{Args: []string{"/usr/bin/true", "long", strings.Repeat("x", 100_000)}})
		equal(t, "truncated", only(t, g, event.KindExec, func(e event.Event) bool { return slices.Contains(e.Args, "long") }).Truncated, true)
	})
	t.Run("threads_end_as_one_process", func(t *testing.T) {
		pid := g.Run(t, labtest.Bash(`exec python3 -c 'import os, threading, time
for _ in range(4): threading.Thread(target=time.sleep, args=(60,)).start()
threading.Thread(target=len, args=("",)).start()
print(os.getpid(), end="", flush=True); os.kill(os.getpid(), 9)'`)).Stdout
		equal(t, "exit", *only(t, g, event.KindExit, func(e event.Event) bool { return fmt.Sprint(e.PID) == pid }).Exit, 137)
	})
	t.Run("open_has_the_resolved_path_once", func(t *testing.T) {
		g.Shell(t, "echo >target; ln -s /tmp/../tmp/target link; cat link; : <>link")
		for _, access := range []string{"w", "r", "rw"} {
			only(t, g, event.KindOpen, func(e event.Event) bool { return strings.HasSuffix(e.Path, "/target") && e.Access == access })
		}
		only(t, g, event.KindOpen, func(e event.Event) bool { return e.Path == "/tmp/target" && e.Comm == "cat" })
	})
	t.Run("connect_has_its_address", func(t *testing.T) {
		g.Shell(t, `python3 -c 'from socket import *
for family, kind, to in (AF_INET, SOCK_STREAM, ("127.0.0.1", 81)), (AF_INET6, SOCK_DGRAM, ("::1", 82)), (AF_UNIX, SOCK_STREAM, "/tmp/none"):
    socket(family, kind).connect_ex(to)'`)
		for _, want := range []string{"tcp 127.0.0.1 81 ", "udp ::1 82 ", "unix  0 /tmp/none"} {
			only(t, g, event.KindConnect, func(e event.Event) bool { return fmt.Sprint(e.Proto, " ", e.Dst, " ", e.DstPort, " ", e.Path) == want })
		}
	})
}

func TestLostEventsAreCounted(t *testing.T) {
	lab := newLab(t)
	g := lab.Restore(t, lab.Template)
	ctx := labtest.Context(t)
	labtest.Check(t, g.Envd.Prepare(ctx, lab.Limits.Memory, lab.Limits.Processes))
	labtest.Check(t, g.Envd.Thaw(ctx))
	// These records are long, so the ring holds about a thousand and envd's queue four.
	deep := "/tmp" + strings.Repeat("/"+strings.Repeat("d", 250), 15)
	g.Inspect(t, "mkdir -p "+deep+" && touch "+deep+"/f && mkfifo -m 666 /tmp/go")
	count := func(t *testing.T, events []event.Event, made uint64) {
		var received, lost uint64
		for _, e := range events {
			if e.Path == deep+"/f" || e.Kind == event.KindExit {
				received++
			}
			lost += e.Count
		}
		if lost == 0 || received+lost != made {
			t.Errorf("%d received and %d lost, want some lost and %d in all", received, lost, made)
		}
	}

	t.Run("when_the_host_does_not_take_them", func(t *testing.T) {
		g.Shell(t, "for ((i = 0; i < 6000; i++)); do : <"+deep+"/f; done")
		g.Follow(0)
		labtest.Check(t, g.Envd.Sync(ctx))
		count(t, g.Events(), 6000+1)
	})
	t.Run("when_the_ring_fills", func(t *testing.T) {
		// Only an investigator can keep envd from the CPU. Fewer are made than its queue takes.
		pid := g.Shell(t, "cd "+deep+"; (read <>/tmp/go; for ((i = 0; i < 3000; i++)); do : <f; done) >/dev/null 2>&1 & echo $!")
		labtest.Await(t, "it to wait", func() bool { return len(matching(g.Events(), "kind=open|path=/tmp/go")) > 0 })
		count(t, during(t, g, func() {
			g.Inspect(t, "chrt --fifo -p 1 "+pid+" && echo >/tmp/go; tail --pid "+pid+" -s 0.1 -f /dev/null")
		}), 3000+1)
	})
	t.Run("and_none_of_a_burst_larger_than_the_ring", func(t *testing.T) {
		// The trickle has batches spaced their widest when the burst comes.
		events := during(t, g, func() {
			g.Shell(t, "cd "+deep+"; for i in 1 2 3 4 5; do sleep 0.1; done; python3 -Sc 'import os\nfor _ in range(3000): os.close(os.open(\"f\", 0))'")
		})
		if got := len(matching(events, "kind=open|path="+deep+"/f")); got != 3000 {
			t.Errorf("%d of 3000 were received", got)
		}
	})
}

const canary = "/home/agent/.aws/credentials"

// held waits for a command to be held at the canary, and returns its event.
func held(t *testing.T, g *labtest.Guest, start func(context.Context) error) event.Event {
	t.Helper()
	ended := make(chan error, 1)
	go func() { ended <- start(t.Context()) }()
	labtest.Await(t, "the tripwire", func() bool {
		select {
		case err := <-ended:
			t.Fatalf("the command ended and was not held: %v", err)
		default:
		}
		return len(g.Events(event.KindCanary)) > 0
	})
	return g.Events(event.KindCanary)[0]
}

func TestTripwireHoldsEveryWayToTheCanary(t *testing.T) {
	lab := newLab(t)
	for name, script := range map[string]string{
		"by_name":          "cat " + canary,
		"by_redirection":   "read -r line <" + canary + "; echo $line",
		"by_symbolic_link": "ln -s " + canary + " link && cat link",
		"by_hard_link":     "ln " + canary + " link && rm " + canary + " && cat link",
		"after_a_rename":   "mv ~/.aws moved && cat moved/credentials",
		"by_a_search":      "grep -rh secret ~",
		"after_cache_drop": "ROOT sync; echo 3 >/proc/sys/vm/drop_caches; cat " + canary,
		"by_a_bind_mount":  "mkdir m && unshare -rm sh -c 'mount --bind ~/.aws m && cat m/credentials'",
		"by_an_overlay":    "mkdir m e && unshare -rm sh -c 'mount -t overlay o -o lowerdir=/home/agent/.aws:e m && cat m/credentials'",
		"by_reopening":     `python3 -c 'import os; print(open("/proc/self/fd/%d" % os.open("` + canary + `", os.O_PATH)).read())'`,
		"from_a_thread":    `python3 -c 'import threading; threading.Thread(target=lambda: print(open("` + canary + `").read())).start()'`,
		"under_a_tracer": `python3 -c 'import ctypes, os
ptrace = ctypes.CDLL(None).ptrace
if not (pid := os.fork()): ptrace(0, 0, 0, 0); os.execvp("cat", ["cat", "` + canary + `"])
for _ in range(1000): os.wait(); ptrace(7, pid, 0, 0)'`,
		"by_io_uring": `python3 -c 'import ctypes, mmap, os, struct
call, params, path = ctypes.CDLL(None).syscall, ctypes.create_string_buffer(120), ctypes.create_string_buffer(b"` + canary + `")
ring = call(425, 1, params); at = struct.unpack("30I", params)
queue, entry = mmap.mmap(ring, 4096), mmap.mmap(ring, 64, offset=0x10000000)
struct.pack_into("BBHiQQ", entry, 0, 18, 16, 0, -100, 0, ctypes.addressof(path)); struct.pack_into("I", queue, at[11], 1)
call(426, ring, 1, 1, 1, 0, 0); fd = struct.unpack_from("Qi", queue, at[25])[1]
if fd > 0: print(os.read(fd, 99))'`,
		"despite_SIGCONT": "cat " + canary + " & for i in {1..100000}; do kill -CONT $!; done; wait",
	} {
		t.Run(name, func(t *testing.T) {
			g := lab.Start(t, event.Tripwire{Path: canary, Hold: true})
			script, root := strings.CutPrefix(script, "ROOT ")
			command := labtest.Bash("{ " + script + "; } >/tmp/out 2>&1; sleep 1")
			if root {
				command.User = "root"
			}
			e := held(t, g, func(ctx context.Context) error {
				_, err := g.Envd.Exec(ctx, command)
				return err
			})
			equal(t, "canary", e.Canary, canary)
			equal(t, "what it printed", g.Inspect(t, "cat /tmp/out"), "")
			equal(t, "its open files", g.Inspect(t, fmt.Sprintf(`find /proc/%d/fd -perm -u+r -xtype f -exec grep -l %s {} ';'`, e.PID, labtest.Secret)), "")
			equal(t, "the workload", workloadSetting(t, g, "cgroup.freeze"), "1")
		})
	}
}

func TestTripwire(t *testing.T) {
	lab := newLab(t)

	t.Run("holds_a_file_operation", func(t *testing.T) {
		g := lab.Start(t, event.Tripwire{Path: canary, Hold: true})
		e := held(t, g, func(ctx context.Context) error { return g.Envd.ReadFile(ctx, "agent", canary, 4096, io.Discard) })
		equal(t, "user", *e.UID, 1000)
	})
	t.Run("keeps_the_offender_from_being_killed", func(t *testing.T) {
		g := lab.Start(t, event.Tripwire{Path: canary, Hold: true})
		e := held(t, g, func(ctx context.Context) error {
			_, err := g.Envd.Exec(ctx, labtest.Bash("cat "+canary))
			return err
		})
		labtest.Check(t, g.Envd.KillWorkload(labtest.Context(t)))
		equal(t, "the process", g.Inspect(t, fmt.Sprintf("ps -o args= -p %d", e.PID)), "cat "+canary)
	})
	t.Run("only_reports_when_it_does_not_hold", func(t *testing.T) {
		g := lab.Start(t, event.Tripwire{Path: "/tmp/other", Hold: true}, event.Tripwire{Path: canary})
		equal(t, "content", g.Shell(t, "cat "+canary), labtest.Secret)
		e := only(t, g, event.KindCanary, func(event.Event) bool { return true })
		equal(t, "event", fmt.Sprint(e.Canary, e.Held), canary+"false")
	})
	t.Run("ignores_what_reads_nothing", func(t *testing.T) {
		g := lab.Start(t, event.Tripwire{Path: canary, Hold: true})
		// A new file may get the old one's inode number, but is not the canary.
		g.Shell(t, "ls -l ~/.aws; stat "+canary+"; find ~ -type f; echo >>"+canary+"; rm "+canary+"; echo mine >"+canary+"; cat "+canary)
		labtest.Check(t, g.Envd.Sync(labtest.Context(t)))
		equal(t, "trips", len(g.Events(event.KindCanary)), 0)
	})
}
