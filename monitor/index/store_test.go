package index

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"amberlab/monitor/clickhouse"
	"amberlab/monitor/event"
	"amberlab/monitor/journal"
)

// tapped passes statements to a real database by way of a hook. what is the
// statement, or for an insert the table's name.
type tapped struct {
	database
	hook func(what string, rows int, do func() error) error
}

func (t tapped) Exec(ctx context.Context, sql string) error {
	return t.hook(sql, 0, func() error { return t.database.Exec(ctx, sql) })
}

func (t tapped) Strings(ctx context.Context, sql string) (rows [][]string, err error) {
	err = t.hook(sql, 0, func() error {
		rows, err = t.database.Strings(ctx, sql)
		return err
	})
	return rows, err
}

func (t tapped) Insert(ctx context.Context, b *clickhouse.Block) error {
	return t.hook(b.Table, b.Len(), func() error { return t.database.Insert(ctx, b) })
}

func newEngine(t *testing.T) *engine {
	l := newLab(t)
	folder, err := os.Open(t.TempDir())
	must(t, err)
	t.Cleanup(func() { folder.Close() })
	db, err := openEngine(t.Context(), l.Engine, folder)
	must(t, err)
	t.Cleanup(func() { db.Close() })
	return db
}

func expectText(t *testing.T, db database, sql, want string) {
	t.Helper()
	rows, err := db.Strings(t.Context(), sql)
	must(t, err)
	if got := strings.Join(slices.Concat(rows...), " "); got != want {
		t.Errorf("%s\n got %q\nwant %q", sql, got, want)
	}
}

// expectRows checks that no row is stored twice, and that the roll-up agrees.
func expectRows(t *testing.T, db database, events, findings int) {
	t.Helper()
	const counts = "SELECT toString(count()), toString(uniqExact(run_id, seq)) FROM "
	expectText(t, db, counts+"events", fmt.Sprint(events, events))
	expectText(t, db, counts+"findings", fmt.Sprint(findings, findings))
	expectText(t, db, "SELECT toString(sum(events)) FROM event_counts", fmt.Sprint(events))
}

func emptyTables(t *testing.T, db database) {
	for _, table := range []string{"events", "findings", "_progress", "_verdicts"} {
		must(t, db.Exec(t.Context(), "ALTER TABLE "+table+" DROP PARTITION ALL"))
	}
}

// old writes a sealed run of two events, which ended some days ago.
func (l *lab) old(id string, days int) {
	l.t.Helper()
	r := l.start(id)
	must(l.t, r.end(completed))
	file, err := os.Open(l.journal(id))
	must(l.t, err)
	defer file.Close()
	var aged strings.Builder
	_, err = journal.Withhold(&aged, file, func(e *event.Event) bool {
		e.Time = e.Time.AddDate(0, 0, -days)
		return true
	})
	must(l.t, errors.Join(err, os.WriteFile(l.journal(id), []byte(aged.String()), 0o644)))
}

// TestStore comes between the engine and the follower.
func TestStore(t *testing.T) {
	db := newEngine(t)
	follow := func(t *testing.T, through database) (*lab, *follower) {
		emptyTables(t, db)
		l := &lab{Config{Runs: t.TempDir()}, t}
		return l, &follower{dir: l.Runs, store: store{db: through}}
	}

	for _, table := range []string{"findings", "events", "_progress"} {
		for _, lost := range []string{"insert", "acknowledgement"} {
			t.Run(fmt.Sprintf("survives_a_lost_%s_for_%s", lost, table), func(t *testing.T) {
				errLost, armed := errors.New("lost"), false
				l, f := follow(t, tapped{db, func(what string, _ int, do func() error) error {
					if !armed || what != table {
						return do()
					}
					if armed = false; lost == "acknowledgement" {
						return errors.Join(do(), errLost)
					}
					return errLost
				}})
				old := l.start("old")
				must(t, old.add(10))
				must(t, f.catchUp(t.Context(), true))
				must(t, old.add(10))
				l.finished("new", 10)
				armed = true
				if err := f.catchUp(t.Context(), true); !errors.Is(err, errLost) {
					t.Fatalf("catchUp = %v", err)
				}
				must(t, old.add(10))
				must(t, f.catchUp(t.Context(), true))
				expectRows(t, db, 31+12, 4)
			})
		}
	}

	t.Run("restores_lost_rows", func(t *testing.T) {
		l, f := follow(t, db)
		l.finished("a", 20)
		must(t, f.catchUp(t.Context(), true))
		for _, loss := range []string{
			"events DELETE WHERE seq = 5", "events DELETE WHERE seq > 15", "events DELETE WHERE 1",
			"findings DELETE WHERE seq = 11", "_progress DELETE WHERE 1",
		} {
			must(t, db.Exec(t.Context(), "ALTER TABLE "+loss))
			must(t, (&follower{dir: l.Runs, store: f.store}).catchUp(t.Context(), true))
			expectRows(t, db, 22, 2)
		}
	})

	t.Run("reads_a_large_journal_in_bounded_batches", func(t *testing.T) {
		const size, count = 100_000, 300
		largest := 0
		l, f := follow(t, tapped{db, func(_ string, rows int, do func() error) error {
			largest = max(largest, rows)
			return do()
		}})
		r := l.start("a")
		for range count {
			must(t, r.Append(&event.Event{Kind: event.KindExec, Detail: strings.Repeat("x", size)}))
		}
		must(t, f.catchUp(t.Context(), true))
		expectRows(t, db, count+1, 0)
		if largest > batchBytes/size+2 {
			t.Errorf("an insert of %d rows", largest)
		}
	})

	t.Run("never_returns_to_a_sealed_run", func(t *testing.T) {
		statements := 0
		l, f := follow(t, tapped{db, func(_ string, _ int, do func() error) error {
			statements++
			return do()
		}})
		l.finished("a", 10)
		l.start("quiet")
		must(t, f.catchUp(t.Context(), true))
		must(t, os.Remove(l.journal("a"))) // any look at it would now warn
		statements = 0
		must(t, f.catchUp(t.Context(), true))
		restarted := &follower{dir: l.Runs, store: store{db: db}}
		must(t, restarted.catchUp(t.Context(), true))
		if warnings := append(f.warnings(), restarted.warnings()...); statements != 0 || len(warnings) != 0 {
			t.Errorf("%d statements and warnings %q with nothing new", statements, warnings)
		}
		expectRows(t, db, 13, 1)
	})

	t.Run("ignores_hidden_folders", func(t *testing.T) {
		l, f := follow(t, db)
		l.finished(".partial", 10)
		must(t, f.catchUp(t.Context(), false))
		expectRows(t, db, 0, 0)
		must(t, os.Rename(filepath.Join(l.Runs, ".partial"), filepath.Join(l.Runs, "whole")))
		must(t, f.catchUp(t.Context(), false))
		expectRows(t, db, 12, 1)
	})

	t.Run("keeps_runs_for_their_retention", func(t *testing.T) {
		l, f := follow(t, db)
		l.old("stored", 40)
		l.old("recent", 20)
		must(t, f.catchUp(t.Context(), true))
		l.old("unseen", 40)
		for days, want := range []string{0: "recent stored unseen", 30: "recent", 50: "recent stored unseen"} {
			if want == "" {
				continue
			}
			f := &follower{dir: l.Runs, store: f.store, retention: time.Duration(days) * 24 * time.Hour}
			must(t, f.catchUp(t.Context(), true))
			must(t, f.catchUp(t.Context(), true))
			expectText(t, db, "SELECT id FROM runs ORDER BY id", want)
			expectRows(t, db, 2*len(strings.Fields(want)), 0)
			if settled := f.settled(); len(settled) != 3 {
				t.Errorf("only %q are settled", settled)
			}
		}
	})

	t.Run("migrates_once_and_never_back", func(t *testing.T) {
		l, f := follow(t, db)
		l.finished("a", 10)
		must(t, f.catchUp(t.Context(), true))
		next := append(slices.Clone(migrations), []string{"ALTER TABLE events ADD COLUMN extra UInt8"})
		must(t, migrate(t.Context(), db, next))
		must(t, migrate(t.Context(), db, next)) // the step would fail if repeated
		must(t, db.Exec(t.Context(), "SELECT extra FROM events"))
		expectRows(t, db, 12, 1)
		if err := migrate(t.Context(), db, migrations); err == nil || !strings.Contains(err.Error(), "newer") {
			t.Errorf("migrating back: %v", err)
		}
	})
}
