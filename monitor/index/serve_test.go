package index

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"amberlab/monitor/chdb"
)

func TestMissingEngineNamesTheRemedy(t *testing.T) {
	c := configFor(t.TempDir(), time.Minute)
	c.Engine = t.TempDir()
	for name, err := range map[string]error{
		"Start": Start(c),
		"Query": Query(t.Context(), c, "SELECT 1", FormatTSV, io.Discard),
		"Serve": Serve(t.Context(), c),
	} {
		if err == nil || !strings.Contains(err.Error(), "amberlab setup") {
			t.Errorf("%s = %v", name, err)
		}
	}
	must(t, Stop(t.Context(), c))
}

func TestQueriesRaceToStartOneIndexer(t *testing.T) {
	l := newLabAt(t, filepath.Join(t.TempDir(), strings.Repeat("it's long ", 20)), time.Minute)
	l.finished("a", 10)
	starts := filepath.Join(t.TempDir(), "starts")
	l.Command = append([]string{"sh", "-c", `echo >>"$0"; exec "$@"`, starts}, l.Command...)
	var all errgroup.Group
	for range 30 {
		all.Go(func() error {
			got, _, err := l.try("SELECT count() FROM events", FormatTSV)
			if err == nil && got != "12\n" {
				err = fmt.Errorf("counted %q", got)
			}
			return err
		})
	}
	must(t, all.Wait())
	if lines, err := os.ReadFile(starts); len(lines) != 1 {
		t.Errorf("%d processes were started (%v)", len(lines), err)
	}
	pid := l.pid()
	if err := Serve(t.Context(), l.Config); err != nil || l.pid() != pid {
		t.Errorf("a second Serve = %v, and must leave the first alone", err)
	}
}

func TestIndexerIsDetachedAndPrivate(t *testing.T) {
	l := newLab(t)
	held, err := os.Create(filepath.Join(t.TempDir(), "held"))
	must(t, err)
	defer held.Close()
	inheritable, err := unix.FcntlInt(held.Fd(), unix.F_DUPFD, 100)
	must(t, err)
	defer unix.Close(inheritable)
	log := filepath.Join(l.Dir, logName)
	must(t, os.MkdirAll(l.Dir, 0o755))
	must(t, os.WriteFile(log, make([]byte, maxLog+1), 0o600))

	must(t, Start(l.Config))
	pid := l.pid()
	if session, err := unix.Getsid(pid); session != pid {
		t.Errorf("it is in session %d (%v)", session, err)
	}
	l.expect("SELECT sum(number) FROM numbers_mt(1e6)", "499999500000")
	threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	must(t, err)
	for _, thread := range threads {
		tid, _ := strconv.Atoi(thread.Name())
		name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%d/comm", pid, tid))
		// The system call returns 20 minus the niceness. The engine raises the
		// priority of the one thread that samples its use of memory.
		priority, err := unix.Getpriority(unix.PRIO_PROCESS, tid)
		if err == nil && 20-priority < niceness && string(name) != "MemoryWorker\n" {
			t.Errorf("thread %q has niceness %d", name, 20-priority)
		}
	}
	if target, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", pid, inheritable)); target == held.Name() {
		t.Error("it inherited a descriptor")
	}
	for path, want := range map[string]fs.FileMode{l.Dir: 0o700, filepath.Join(l.Dir, socketName): 0o600, log: 0o600} {
		info, err := os.Stat(path)
		must(t, err)
		if info.Mode().Perm() != want || info.Size() > maxLog {
			t.Errorf("%s has mode %v and size %d", path, info.Mode(), info.Size())
		}
	}
}

func TestStopSeesAnIndexerThatIsStarting(t *testing.T) {
	l := newLab(t)
	exited, err := launch(l.Config)
	must(t, err)
	l.stop()
	select {
	case err := <-exited:
		must(t, err)
	case <-time.After(idleAfter / 2):
		t.Fatal("the indexer is still running")
	}
}

func TestExitsWhenIdle(t *testing.T) {
	l := newLabAt(t, t.TempDir(), 200*time.Millisecond)
	r := l.start("a")
	l.expectOnce(1, 1, 0)
	pid := l.pid()

	// A second lab, with nothing to follow, shows that enough time has passed.
	empty := &lab{configFor(t.TempDir(), 600*time.Millisecond), t}
	exited, err := launch(empty.Config)
	must(t, err)
	must(t, <-exited)
	if !alive(pid) {
		t.Fatal("it left a live run")
	}
	must(t, r.end(completed))
	l.waitForExit(pid)
	l.expectOnce(1, 2, 0)
}

func TestQueryMeetsAnIndexerThatIsExiting(t *testing.T) {
	l := newLab(t)
	l.finished("a", 10)
	for range 3 {
		l.expect("SELECT count() FROM events", "12")
		conn, err := dial(l.Dir)
		must(t, err)
		if _, err := exchange(t.Context(), conn, request{Stop: true}); !errors.Is(err, io.EOF) {
			t.Fatalf("asking it to stop: %v", err)
		}
	}
}

func TestDeletingTheIndexRebuildsIt(t *testing.T) {
	l := newLab(t)
	l.finished("a", 10)
	l.expectOnce(1, 12, 1)
	pid := l.pid()
	must(t, os.RemoveAll(l.Dir))
	l.waitForExit(pid)
	if _, err := os.Stat(l.Dir); err == nil {
		t.Error("the folder came back")
	}
	l.expectOnce(1, 12, 1)

	// This time the next indexer starts while the last is still there.
	pid = l.pid()
	must(t, os.RemoveAll(l.Dir))
	l.finished("b", 10)
	l.expectOnce(2, 24, 2)
	l.waitForExit(pid)
	l.expectOnce(2, 24, 2)
}

func TestBrokenIndexIsRebuilt(t *testing.T) {
	l := newLab(t)
	l.finished("a", 10)
	// This is where the tables were before the engine was confined.
	earlier := filepath.Join(l.Dir, dataName, "metadata")
	must(t, os.MkdirAll(earlier, 0o700))
	l.expectOnce(1, 12, 1)
	if _, err := os.Stat(earlier); err == nil {
		t.Error("an earlier version's tables still take room")
	}
	for _, pattern := range []string{"metadata/default/events.sql", "data/default/events/2*/checksums.txt"} {
		l.stop()
		files, _ := filepath.Glob(filepath.Join(l.Dir, dataName, chdb.TablesName, pattern))
		if len(files) == 0 {
			t.Fatalf("no %s to break", pattern)
		}
		must(t, os.WriteFile(files[0], []byte("nonsense"), 0o600))
		l.expectOnce(1, 12, 1)
	}
}

// A full disk can leave a part whose damage the engine finds only as it reads it.
func TestAPartThatCannotBeReadIsRebuilt(t *testing.T) {
	l := newLab(t)
	l.finished("a", 10)
	l.expectOnce(1, 12, 1)
	l.stop()
	files, _ := filepath.Glob(filepath.Join(l.Dir, dataName, chdb.TablesName, "data/default/events/2*/counts.proj/data.bin"))
	if len(files) == 0 {
		t.Fatal("no part to break")
	}
	for _, file := range files {
		content, err := os.ReadFile(file)
		must(t, err)
		content[0]++
		must(t, os.WriteFile(file, content, 0o600))
	}
	l.expectOnce(1, 12, 1)
	if log, _ := os.ReadFile(filepath.Join(l.Dir, logName)); !strings.Contains(string(log), "will be rebuilt") {
		t.Errorf("the log is %q", log)
	}
}

func TestFailedStartIsExplained(t *testing.T) {
	l := newLab(t)
	l.Command = []string{"sh", "-c", "echo out of luck >&2; exit 1"}
	_, _, err := l.try("SELECT 1", FormatTSV)
	if _, mistake := errors.AsType[*QueryError](err); err == nil || mistake || !strings.Contains(err.Error(), "out of luck") {
		t.Errorf("Query = %v", err)
	}
}
