package index

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"amberlab/monitor/event"
	"amberlab/monitor/journal"
)

// manifestName is the file whose presence says that a run is sealed.
const manifestName = "manifest.json"

// follower copies what is new in the journals to the store. It is not safe for
// concurrent use.
type follower struct {
	dir       string
	store     store
	verdicts  func(folder string) ([]Verdict, error)
	retention time.Duration

	// runs is nil whenever it may disagree with the store.
	runs map[string]*run
	// open holds the runs that a poll must look at: those that are here, and
	// neither Sealed, expired nor foreign.
	open map[string]*run
	// listed is dir's time of modification, if the last listing is sure to
	// have seen that change.
	listed time.Time
	// lastNews is when events were last stored.
	lastNews, lastVerdicts, lastSweep time.Time

	// next is the batch that is being filled, while writing stores the one before.
	next    *batch
	writing chan error
	health  health
}

type run struct {
	stored
	// folder is empty for a run that is only on the server.
	folder string
	// modified is when the journal was last written, and size how long it was then.
	modified time.Time
	size     int64
	// problem says why the journal could not be read to its end.
	problem error
	// damaged is the journal as it was when found damaged. It is read again
	// only when it changes, as it does when restored from a backup.
	damaged     fs.FileInfo
	startedOver bool

	// admitted says that its events may be written.
	admitted bool
	// expired says that it is too old to store, and foreign that another host stores it.
	expired, foreign, wholeElsewhere bool

	annexes        string
	verdictProblem error
}

// catchUp stores every event that was in a journal when it was called. Unless
// thorough, it relies on the time of the runs folder to tell of new runs.
func (f *follower) catchUp(ctx context.Context, thorough bool) (err error) {
	defer func() {
		if err = cmp.Or(err, f.wait()); err != nil {
			f.runs = nil
		}
	}()
	if f.runs == nil {
		if err := f.load(ctx); err != nil {
			return err
		}
		thorough = true
	}
	if err := f.list(ctx, thorough); err != nil {
		return err
	}
	if thorough || time.Since(f.lastSweep) > sweepEvery {
		if err := f.sweep(ctx); err != nil {
			return err
		}
	}
	if err := f.admit(ctx); err != nil {
		return err
	}
	f.next = newBatch()
	// In the order of the tables' key, which keeps a rebuild's parts disjoint.
	for _, id := range slices.Sorted(maps.Keys(f.open)) {
		r := f.open[id]
		if err := f.read(ctx, r); err != nil {
			return err
		}
		if err := f.startOver(ctx, r); err != nil {
			return err
		}
		if r.Sealed {
			delete(f.open, id)
		}
	}
	if err := f.drain(ctx); err != nil {
		return err
	}
	if thorough || f.store.shared && time.Since(f.lastVerdicts) > verdictsEvery {
		return f.storeVerdicts(ctx)
	}
	return nil
}

// startOver forgets a run that was indexed further than recovery left its journal.
func (f *follower) startOver(ctx context.Context, r *run) error {
	if !errors.Is(r.problem, journal.ErrDamaged) || r.startedOver || !r.admitted {
		return nil
	}
	for _, name := range []string{manifestName, journal.DamagedName} {
		if _, err := os.Stat(filepath.Join(r.folder, name)); err != nil {
			return nil //nolint:nilerr // it has not been recovered, so its problem stands
		}
	}
	if err := f.drain(ctx); err != nil {
		return err
	}
	if err := f.forget(ctx, r); err != nil {
		return err
	}
	r.startedOver = true
	if err := f.admit(ctx); err != nil || f.open[r.id] == nil {
		return err
	}
	return f.read(ctx, r)
}

func (f *follower) load(ctx context.Context) error {
	if err := migrate(ctx, f.store.db, migrations); err != nil {
		return err
	}
	all, err := f.store.load(ctx)
	if err != nil {
		return err
	}
	f.runs, f.open = map[string]*run{}, map[string]*run{}
	for id, s := range all {
		f.runs[id] = &run{stored: *s, admitted: s.Position.Seq > 0}
	}
	return nil
}

// list takes up new runs. Those that are gone leave an embedded index, and stay on a server.
func (f *follower) list(ctx context.Context, thorough bool) error {
	var modified time.Time
	if info, err := os.Stat(f.dir); err == nil {
		modified = info.ModTime()
	}
	if !thorough && !modified.IsZero() && modified.Equal(f.listed) {
		return nil
	}
	// File times are coarse, so a second change may bear the time of a recent one.
	if f.listed = modified; time.Since(modified) < 2*time.Second {
		f.listed = time.Time{}
	}
	entries, err := os.ReadDir(f.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	present := make(map[string]bool, len(entries))
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		id := event.Text([]byte(entry.Name()))
		present[id] = true
		if f.runs[id] == nil {
			f.runs[id] = &run{stored: stored{id: id}}
		}
		if r := f.runs[id]; r.folder == "" {
			if r.folder = filepath.Join(f.dir, entry.Name()); !r.Sealed {
				f.open[id] = r
			}
		}
	}
	var gone []*run
	for id, r := range f.runs {
		if present[id] {
			continue
		}
		delete(f.open, id)
		switch *r = (run{stored: r.stored, admitted: r.admitted}); {
		case !r.held():
			delete(f.runs, id)
		case !f.store.shared:
			gone = append(gone, r)
		}
	}
	return f.forget(ctx, gone...)
}

// forget removes runs from the store. Those that are still here will be read anew.
func (f *follower) forget(ctx context.Context, runs ...*run) error {
	var ids []string
	for _, r := range runs {
		ids = append(ids, r.id)
		if *r = (run{stored: stored{id: r.id}, folder: r.folder}); r.folder == "" {
			delete(f.runs, r.id)
		} else {
			f.open[r.id] = r
		}
	}
	return f.store.forget(ctx, ids)
}

// flush begins to store the batch, once the one before it is stored.
func (f *follower) flush(ctx context.Context) error {
	if err := cmp.Or(f.wait(), ctx.Err()); err != nil {
		return err
	}
	b, done := f.next, make(chan error, 1)
	f.next, f.writing = newBatch(), done
	go func() {
		err := f.store.write(ctx, b)
		if err == nil && b.events.Len() > 0 { // nobody reads these before wait
			f.lastNews = time.Now()
			f.health.stored(b)
		}
		done <- err
	}()
	return nil
}

func (f *follower) wait() (err error) {
	if f.writing != nil {
		err, f.writing = <-f.writing, nil
	}
	return err
}

// drain stores all that has been read, and leaves the store free for other statements.
func (f *follower) drain(ctx context.Context) error {
	if err := f.flush(ctx); err != nil {
		return err
	}
	return f.wait()
}

// live counts the runs that are likely to write more.
func (f *follower) live() (n int) {
	for _, r := range f.open {
		if r.Ended == nil && r.problem == nil && time.Since(r.modified) < liveFor {
			n++
		}
	}
	return n
}

// settled returns the runs here that the store has no more use for.
func (f *follower) settled() (ids []string) {
	for id, r := range f.runs {
		if r.folder != "" && (r.Sealed || r.expired || r.wholeElsewhere || errors.Is(r.problem, journal.ErrDamaged)) {
			ids = append(ids, id)
		}
	}
	return ids
}

func (f *follower) held() (n int) {
	for _, r := range f.runs {
		if r.folder != "" && r.lastEvent > 0 {
			n++
		}
	}
	return n
}

func (f *follower) warnings() (lines []string) {
	for id, r := range f.runs {
		if r.problem != nil {
			lines = append(lines, fmt.Sprintf("run %s is indexed only up to event %d: %v", id, r.lastEvent, r.problem))
		}
		if r.verdictProblem != nil {
			lines = append(lines, fmt.Sprintf("the verdicts of run %s are not indexed: %v", id, r.verdictProblem))
		}
	}
	slices.Sort(lines)
	return lines
}
