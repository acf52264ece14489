package index

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"amberlab/monitor/chdb"
	"amberlab/monitor/event"
	"amberlab/monitor/journal"
	"amberlab/replay/evidence"
)

func TestConcurrentRunsLoseNothing(t *testing.T) {
	l := newLab(t)
	const runs = 6
	var all errgroup.Group
	for i := range runs {
		all.Go(exec.Command(os.Args[0], "run", filepath.Join(l.Runs, strconv.Itoa(i))).Run)
		all.Go(func() error { return Start(l.Config) })
	}
	for range 5 {
		l.expect("SELECT count() FROM (SELECT 1 FROM events GROUP BY run_id HAVING count() != max(seq))", "0")
	}
	must(t, all.Wait())
	l.expectOnce(runs, runs*(busyEvents+2), runs*busyEvents/10)
}

func TestFollowsWithoutBeingAsked(t *testing.T) {
	l := newLab(t)
	l.expectOnce(0, 0, 0)
	before := l.parts("all_*")
	l.start("a")
	waitFor(t, "new parts", func() bool { return l.parts("all_*") > before })
}

func TestKilledMidBatch(t *testing.T) {
	l := newLab(t)
	l.expectOnce(0, 0, 0)
	r := l.start("a")
	const rounds, each = 6, 10_000
	for round := range rounds {
		l.stop()
		must(t, r.add(each))
		// A batch is three inserts. Die as the first or second of them lands.
		table := filepath.Join(l.Dir, dataName, chdb.TablesName, "data", "default", []string{"findings", "events"}[round%2])
		newest := func() (block int) {
			parts, _ := filepath.Glob(filepath.Join(table, "[a0-9]*_*_*_*"))
			for _, part := range parts {
				last, _ := strconv.Atoi(strings.Split(filepath.Base(part), "_")[2])
				block = max(block, last)
			}
			return block
		}
		before := newest()
		must(t, Start(l.Config))
		pid := l.pid()
		waitFor(t, "an insert", func() bool { return newest() > before })
		l.kill(pid)
	}
	must(t, r.end(completed))
	l.expectOnce(1, rounds*each+2, rounds*each/10)
}

func TestSlowStreamsShareParts(t *testing.T) {
	l := newLab(t)
	const streams, rounds = 50, 40
	var runs []testRun
	for i := range streams {
		runs = append(runs, l.start(strconv.Itoa(i)))
	}
	for range rounds {
		for _, r := range runs {
			must(t, r.add(1))
		}
		l.tsv("SELECT 1")
	}
	l.expectOnce(streams, streams*(rounds+1), 0)
	// A poll can fall within a round and split it.
	l.expect(fmt.Sprintf("SELECT max(max_block_number) <= %d FROM system.parts WHERE table = 'events'", 3*rounds), "1")
	waitFor(t, "parts to merge", func() bool {
		return l.tsv("SELECT count() <= 20 FROM system.parts WHERE active") == "1"
	})
}

func TestDamagedJournalsDoNotStopOthers(t *testing.T) {
	l := newLab(t)
	for _, id := range []string{"good", "tampered", "cut", "missing"} {
		l.finished(id, 10)
	}
	whole, err := os.ReadFile(l.journal("tampered"))
	must(t, err)
	must(t, os.WriteFile(l.journal("tampered"), bytes.Replace(whole, []byte(`"pid":5`), []byte(`"pid":55`), 1), 0o644))
	info, err := os.Stat(l.journal("cut"))
	must(t, err)
	must(t, os.Truncate(l.journal("cut"), info.Size()-5))
	must(t, os.Remove(l.journal("missing")))
	must(t, os.MkdirAll(l.journal("folder"), 0o755))
	must(t, os.Mkdir(filepath.Join(l.Runs, "starting"), 0o755))
	must(t, os.WriteFile(filepath.Join(l.Runs, "notes.txt"), nil, 0o644))

	for _, when := range []string{"at first", "again", "after a restart"} {
		if when == "after a restart" {
			l.stop()
		}
		got, warnings, err := l.try("SELECT run_id, count() FROM events GROUP BY 1 ORDER BY 1", FormatTSV)
		if want := "cut\t11\ngood\t12\ntampered\t5\n"; got != want || err != nil {
			t.Errorf("%s: got %q, %v; want %q", when, got, err, want)
		}
		for _, want := range []string{
			"run cut is indexed only up to event 11", "run folder", "run missing",
			"run tampered is indexed only up to event 5: journal is damaged: event 6 does not match",
		} {
			if !strings.Contains(warnings, want) || strings.Count(warnings, "\n") != 4 {
				t.Errorf("%s: want four warnings, one with %q; got\n%s", when, want, warnings)
			}
		}
	}

	must(t, os.WriteFile(l.journal("tampered"), whole, 0o644))
	for _, id := range []string{"cut", "missing", "folder"} {
		must(t, os.RemoveAll(filepath.Join(l.Runs, id)))
	}
	l.expectOnce(2, 24, 2)
}

func TestCrashedRunIsEndedLater(t *testing.T) {
	l := newLab(t)
	r := l.start("a")
	must(t, r.add(2))
	must(t, os.Truncate(l.journal("a"), r.Position().Offset-7))
	l.expectOnce(1, 2, 0)

	var err error
	r.Writer, err = journal.Resume(l.journal("a"))
	must(t, err)
	defer r.Close()
	must(t, r.end(event.Run{Outcome: event.OutcomeIncomplete}))
	l.expect("SELECT outcome FROM runs", "incomplete")
	l.expect("SELECT kind FROM events ORDER BY seq", "run-start\nopen\nrun-end")
}

func TestRemovedRunsLeave(t *testing.T) {
	l := newLab(t)
	for _, id := range []string{"a", `b'\`, "c"} {
		l.finished(id, 10)
	}
	l.expectOnce(3, 36, 3)
	must(t, os.RemoveAll(filepath.Join(l.Runs, `b'\`)))
	l.expectOnce(2, 24, 2)
	l.stop()
	must(t, os.RemoveAll(filepath.Join(l.Runs, "a")))
	l.expectOnce(1, 12, 1)
	l.finished("a", 20)
	l.expectOnce(2, 34, 3)
}

func TestLiveness(t *testing.T) {
	for name, c := range map[string]struct {
		run  run
		live bool
	}{
		"quiet":   {run{modified: time.Now().Add(-liveFor / 2)}, true},
		"crashed": {run{modified: time.Now().Add(-2 * liveFor)}, false},
		"damaged": {run{modified: time.Now(), problem: journal.ErrDamaged}, false},
	} {
		if f := (follower{open: map[string]*run{name: &c.run}}); (f.live() == 1) != c.live {
			t.Errorf("a %s run: live = %v", name, !c.live)
		}
	}
}

func TestARunIsReadAgainAfterRecoveryCutItsJournal(t *testing.T) {
	l := newLab(t)
	r := l.start("a")
	must(t, r.add(5))
	l.expect("SELECT count() FROM events", "6")
	whole, err := os.ReadFile(l.journal("a"))
	must(t, err)
	must(t, os.WriteFile(l.journal("a"), bytes.Replace(whole, []byte(`"seq":3,`), []byte(`"seq":9,`), 1), 0o644))
	must(t, evidence.Folder(r.folder).Recover(func() (*evidence.Key, error) { return nil, nil }))
	if got, warnings, err := l.try("SELECT count(), any(outcome) FROM events JOIN runs USING run_id", FormatTSV); got != "4\tincomplete\n" || warnings != "" || err != nil {
		t.Errorf("got %q, %q, %v", got, warnings, err)
	}
}
