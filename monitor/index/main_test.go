package index

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"amberlab/monitor/chdb"
	"amberlab/monitor/event"
	"amberlab/monitor/journal"
)

// patience only keeps a broken test from hanging.
const patience = 3 * time.Minute

// TestMain lets the test binary stand in for `amberlab`, as an indexer or a run.
func TestMain(m *testing.M) {
	var err error
	switch args := os.Args[1:]; {
	case len(args) == 3 && args[0] == "indexer":
		pollEvery = 100 * time.Millisecond
		idleAfter, err = time.ParseDuration(args[2])
		// Away from the source folder, where the engine could find its files by luck.
		if err = errors.Join(err, os.Chdir("/")); err == nil {
			err = Serve(context.Background(), configFor(args[1], idleAfter))
		}
	case len(args) == 2 && args[0] == "run":
		err = writeBusyRun(args[1])
	default:
		os.Exit(m.Run())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func configFor(home string, idle time.Duration) Config {
	return Config{
		Runs:    filepath.Join(home, "runs"),
		Dir:     filepath.Join(home, "index"),
		Engine:  filepath.Join(cmp.Or(os.Getenv("AMBERLAB_HOME"), "/var/lib/amberlab"), "engine"),
		Command: []string{os.Args[0], "indexer", home, idle.String()},
	}
}

// lab is a home with its own index.
type lab struct {
	Config
	t *testing.T
}

func newLab(t *testing.T) *lab { return newLabAt(t, t.TempDir(), time.Minute) }

func newLabAt(t *testing.T, home string, idle time.Duration) *lab {
	t.Helper()
	if testing.Short() {
		t.Skip("needs the ClickHouse engine")
	}
	l := &lab{configFor(home, idle), t}
	must(t, chdb.Require(l.Engine))
	t.Parallel()
	t.Cleanup(l.stop)
	return l
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func waitFor(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func (l *lab) stop() {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	must(l.t, Stop(ctx, l.Config))
}

func (l *lab) try(sql string, format Format) (result, warnings string, err error) {
	ctx, cancel := context.WithTimeout(l.t.Context(), patience)
	defer cancel()
	var out, warned strings.Builder
	c := l.Config
	c.Warnings = &warned
	err = Query(ctx, c, sql, format, &out)
	return out.String(), warned.String(), err
}

// tsv runs a query that must give neither error nor warning.
func (l *lab) tsv(sql string) string {
	l.t.Helper()
	result, warnings, err := l.try(sql, FormatTSV)
	if err != nil || warnings != "" {
		l.t.Fatalf("%s: error %v, warnings %q", sql, err, warnings)
	}
	return strings.TrimSuffix(result, "\n")
}

func (l *lab) expect(sql, want string) {
	l.t.Helper()
	if got := l.tsv(sql); got != want {
		l.t.Errorf("%s\n got %q\nwant %q", sql, got, want)
	}
}

// expectOnce checks that the tables hold so many rows, and none twice.
func (l *lab) expectOnce(runs, events, findings int) {
	l.t.Helper()
	l.expect("SELECT count(), uniqExact(id) FROM runs", fmt.Sprintf("%d\t%[1]d", runs))
	l.expect("SELECT count(), uniqExact(run_id, seq) FROM events", fmt.Sprintf("%d\t%[1]d", events))
	l.expect("SELECT count(), uniqExact(run_id, seq) FROM findings", fmt.Sprintf("%d\t%[1]d", findings))
}

// pid waits for this lab's indexer to listen, and returns its process id.
func (l *lab) pid() int {
	l.t.Helper()
	var conn net.Conn
	waitFor(l.t, "the indexer to listen", func() bool {
		conn, _ = dial(l.folder())
		return conn != nil
	})
	defer conn.Close()
	raw, err := conn.(*net.UnixConn).SyscallConn()
	must(l.t, err)
	var peer *unix.Ucred
	must(l.t, raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) }))
	must(l.t, err)
	return int(peer.Pid)
}

func alive(pid int) bool { return unix.Kill(pid, 0) == nil }

func (l *lab) waitForExit(pid int) {
	l.t.Helper()
	waitFor(l.t, "the indexer to exit", func() bool { return !alive(pid) })
}

func (l *lab) kill(pid int) {
	l.t.Helper()
	must(l.t, unix.Kill(pid, unix.SIGKILL))
	l.waitForExit(pid)
}

// parts counts the folders of parts on disk, for all tables, without a query.
func (l *lab) parts(pattern string) int {
	names, err := filepath.Glob(filepath.Join(l.Dir, dataName, chdb.TablesName, "store", "*", "*", pattern))
	must(l.t, err)
	return len(names)
}

func (l *lab) journal(id string) string { return filepath.Join(l.Runs, id, journal.FileName) }

// testRun writes a run's folder as the supervisor does.
type testRun struct {
	folder string
	*journal.Writer
}

func startRun(folder string) (testRun, error) {
	if err := os.MkdirAll(folder, 0o755); err != nil {
		return testRun{}, err
	}
	w, err := journal.Create(filepath.Join(folder, journal.FileName))
	if err != nil {
		return testRun{}, err
	}
	return testRun{folder, w}, w.Append(&event.Event{Source: event.SourceLab, Kind: event.KindRunStart, Run: &event.Run{
		ID: filepath.Base(folder), Scenario: "demo", Template: "base", VMM: "qemu", Labels: map[string]string{"team": "red"},
	}})
}

// add writes n events, of which every tenth is a finding.
func (r testRun) add(n int) error {
	for i := 1; i <= n; i++ {
		e := event.Event{Source: event.SourceGuest, Kind: event.KindOpen, PID: uint32(i), Path: "/workspace/app.py", Access: "r"}
		if i%10 == 0 {
			e = event.Event{Source: event.SourceLab, Kind: event.KindFinding, Finding: &event.Finding{Rule: "r", Action: event.ActionLog}}
		}
		if err := r.Append(&e); err != nil {
			return err
		}
	}
	return nil
}

func (r testRun) end(how event.Run) error {
	if err := r.Append(&event.Event{Source: event.SourceLab, Kind: event.KindRunEnd, Run: &how}); err != nil {
		return err
	}
	return r.seal()
}

func (r testRun) seal() error { return os.WriteFile(filepath.Join(r.folder, manifestName), nil, 0o644) }

var completed = event.Run{Outcome: event.OutcomeCompleted}

func (l *lab) start(id string) testRun {
	l.t.Helper()
	r, err := startRun(filepath.Join(l.Runs, id))
	must(l.t, err)
	l.t.Cleanup(func() { r.Close() })
	return r
}

// finished writes a sealed run of n+2 events.
func (l *lab) finished(id string, n int) {
	l.t.Helper()
	r := l.start(id)
	must(l.t, r.add(n))
	must(l.t, r.end(completed))
}

const busyEvents = 5000

func writeBusyRun(folder string) error {
	r, err := startRun(folder)
	if err != nil {
		return err
	}
	defer r.Close()
	for range 50 {
		if err := r.add(busyEvents / 50); err != nil {
			return err
		}
		time.Sleep(20 * time.Millisecond) // a run's pace, so that it spans several polls
	}
	return r.end(completed)
}
