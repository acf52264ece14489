package index

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"amberlab/monitor/clickhouse"
)

// database is all that the schema and the store need of ClickHouse. Once a call
// has succeeded, no earlier Insert can still take effect.
type database interface {
	Exec(ctx context.Context, sql string) error
	// Strings runs a SELECT whose columns are all strings.
	Strings(ctx context.Context, sql string) ([][]string, error)
	Insert(ctx context.Context, rows *clickhouse.Block) error
}

// store keeps each event exactly once, without transactions. A batch is written
// findings first and progress last, so each table always holds a prefix of each
// journal, and progress is never ahead. After a crash or a failed write, reading
// resumes from progress and skips whatever the other tables turn out to hold.
//
// On a server, two hosts can hold one run, by a bundle. A host writes or deletes
// a run's events only after it has put its own row in _progress and then seen no
// other host's. Of two that try at once, at most one goes on.
type store struct {
	db   database
	host Host
	// shared says that other hosts write to db too.
	shared bool
}

// stored is what the tables hold of one run.
type stored struct {
	id string
	progress
	lastEvent, lastFinding uint64 // by Seq
	// verdicts is this host's row of _verdicts.
	verdicts string
	// claimed says that this host has a row in _progress.
	claimed bool
}

// held reports whether this host has any row of the run.
func (s *stored) held() bool { return s.lastEvent > 0 || s.lastFinding > 0 || s.verdicts != "" }

// ours is the condition for this host's rows. An embedded index has no others.
func (s store) ours() string { return "host_id = " + quote(s.host.ID) }

// load returns this host's runs. It first removes any that has lost rows, as
// happens when the engine sets a broken part aside or forget is cut short.
func (s store) load(ctx context.Context) (map[string]*stored, error) {
	runs := runSet{}
	rows, err := s.db.Strings(ctx, "SELECT run_id, state FROM _progress FINAL WHERE "+s.ours())
	if err != nil {
		return nil, err
	}
	for _, row := range rows {
		run := runs.at(row[0])
		if run.claimed = true; json.Unmarshal([]byte(row[1]), &run.progress) != nil {
			run.Removing = true
		}
	}
	if rows, err = s.db.Strings(ctx, "SELECT run_id, verdicts FROM _verdicts FINAL WHERE "+s.ours()); err != nil {
		return nil, err
	}
	for _, row := range rows {
		runs.at(row[0]).verdicts = row[1]
	}
	which := "1"
	if s.shared { // adopt counts the rest
		which = "run_id IN (SELECT run_id FROM _progress FINAL WHERE events > 0 AND " + s.ours() + ")"
	}
	if err := s.count(ctx, runs, which); err != nil {
		return nil, err
	}
	broken := runs.broken()
	for _, id := range broken {
		delete(runs, id)
	}
	return runs, s.forget(ctx, broken)
}

type runSet map[string]*stored

func (r runSet) at(id string) *stored {
	if r[id] == nil {
		r[id] = &stored{id: id}
	}
	return r[id]
}

func (r runSet) broken() (ids []string) {
	for id, run := range r {
		if run.Removing || run.lastEvent < run.Position.Seq {
			ids = append(ids, id)
		}
	}
	return ids
}

// count finds how far the tables go for the runs that meet a condition, and
// marks those with a gap as Removing.
func (s store) count(ctx context.Context, runs runSet, which string) error {
	const totals = `SELECT toString(run_id), toString(sum(n)), toString(max(last)), toString(sumIf(n, %s))
		FROM (SELECT run_id, %s count() AS n, max(seq) AS last FROM %s WHERE %s GROUP BY %[2]s run_id) GROUP BY run_id`
	findings, err := s.db.Strings(ctx, fmt.Sprintf(totals, "1", "", "findings", which))
	if err != nil {
		return err
	}
	events, err := s.db.Strings(ctx, fmt.Sprintf(totals, "kind = 'finding'", "kind,", "events", which))
	if err != nil {
		return err
	}
	number := func(text string) uint64 {
		n, _ := strconv.ParseUint(text, 10, 64) // ClickHouse wrote it
		return n
	}
	found := map[string]uint64{}
	for _, row := range findings {
		found[row[0]], runs.at(row[0]).lastFinding = number(row[1]), number(row[2])
	}
	for _, row := range events {
		run := runs.at(row[0])
		run.lastEvent = number(row[2])
		run.Removing = run.Removing || row[1] != row[2] || found[run.id] < number(row[3])
	}
	return nil
}

// adopt makes runs this host's to write, and fills in how far the tables go for
// them. It returns those that are another host's, and whether each is whole there.
func (s store) adopt(ctx context.Context, runs runSet) (foreign map[string]bool, err error) {
	foreign = map[string]bool{}
	for ids := range chunks(slices.Sorted(maps.Keys(runs))) {
		// The first look only spares a claim that is sure to fail.
		free, err := s.unrivalled(ctx, ids, foreign)
		if err != nil {
			return nil, err
		}
		won, err := s.claim(ctx, free, progress{}, foreign)
		if err != nil {
			return nil, err
		}
		for _, id := range free {
			runs[id].claimed = true
		}
		// A claim from before a failure goes too, or two hosts would each wait for the other.
		var lost []string
		for _, id := range ids {
			if _, taken := foreign[id]; taken && runs[id].claimed {
				lost, runs[id].claimed = append(lost, id), false
			}
		}
		if err := s.delete(ctx, lost, " AND "+s.ours(), "_progress"); err != nil {
			return nil, err
		}
		if len(won) > 0 {
			if err := s.count(ctx, runs, among(won)); err != nil {
				return nil, err
			}
		}
	}
	broken := runs.broken()
	if len(broken) == 0 {
		return foreign, nil
	}
	if err := s.forget(ctx, broken); err != nil {
		return nil, err
	}
	return nil, fmt.Errorf("run %s was stored with a gap, and will be stored anew", broken[0])
}

// claim writes state for each run, and returns those for which no other host has a row.
func (s store) claim(ctx context.Context, ids []string, state progress, foreign map[string]bool) ([]string, error) {
	b := newBatch()
	for _, id := range ids {
		if err := b.addProgress(s.host, id, state); err != nil {
			return nil, err
		}
	}
	if err := s.write(ctx, b); err != nil {
		return nil, err
	}
	return s.unrivalled(ctx, ids, foreign)
}

// unrivalled returns the runs for which no other host has a row, and adds the rest to foreign.
func (s store) unrivalled(ctx context.Context, ids []string, foreign map[string]bool) ([]string, error) {
	if !s.shared || len(ids) == 0 {
		return ids, nil
	}
	rows, err := s.db.Strings(ctx, "SELECT run_id, if(sealed, 'whole', '') FROM _progress FINAL WHERE NOT ("+s.ours()+") AND "+among(ids))
	for _, row := range rows {
		foreign[row[0]] = foreign[row[0]] || row[1] != ""
	}
	return slices.DeleteFunc(slices.Clone(ids), func(id string) bool {
		_, taken := foreign[id]
		return taken
	}), err
}

// forget removes this host's rows of some runs. A deletion can outlast the call
// that asked for it, so the runs are marked first, and the mark goes last.
func (s store) forget(ctx context.Context, all []string) error {
	for ids := range chunks(all) {
		own, err := s.claim(ctx, ids, progress{Removing: true}, map[string]bool{})
		if err != nil {
			return err
		}
		if err := s.delete(ctx, own, "", "events", "findings"); err != nil {
			return err
		}
		if err := s.delete(ctx, ids, " AND "+s.ours(), "_verdicts", "_progress"); err != nil {
			return err
		}
	}
	return nil
}

func (s store) delete(ctx context.Context, ids []string, and string, tables ...string) error {
	if len(ids) == 0 {
		return nil
	}
	for _, table := range tables {
		if err := s.db.Exec(ctx, "ALTER TABLE "+table+" DELETE WHERE "+among(ids)+and); err != nil {
			return err
		}
	}
	return nil
}

// write stores b. After an error, only load knows what is stored.
func (s store) write(ctx context.Context, b *batch) error {
	for _, rows := range []*clickhouse.Block{&b.findings.Block, &b.events.Block, &b.progress.Block} {
		if rows.Len() == 0 {
			continue
		}
		if err := s.db.Insert(ctx, rows); err != nil {
			return err
		}
	}
	return nil
}

// chunks keeps a list of runs within the limit on a statement's length.
func chunks(ids []string) func(func([]string) bool) {
	return func(yield func([]string) bool) {
		const most = 100 << 10
		for len(ids) > 0 {
			n, size := 0, 0
			for ; n < len(ids) && size < most; n++ {
				size += 2*len(ids[n]) + 3
			}
			if !yield(ids[:n:n]) {
				return
			}
			ids = ids[n:]
		}
	}
}

func among(ids []string) string {
	quoted := make([]string, len(ids))
	for i, id := range ids {
		quoted[i] = quote(id)
	}
	return "run_id IN (" + strings.Join(quoted, ",") + ")"
}

func quote(s string) string { return clickhouse.Quote(s) }
