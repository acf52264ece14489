package index

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"amberlab/monitor/event"
	"amberlab/monitor/journal"
)

// manifestName is the file whose presence says that a run is sealed.
const manifestName = "manifest.json"

// follower copies what is new in the journals to the store. It is not safe for
// concurrent use.
type follower struct {
	dir      string
	store    store
	verdicts verdicts

	// runs is nil whenever it may disagree with the store.
	runs map[string]*run
	// open holds the runs that a poll must look at: those not Sealed.
	open map[string]*run
	// listed is dir's time of modification, if the last listing is sure to
	// have seen that change.
	listed time.Time
	// lastNews is when events were last stored.
	lastNews time.Time
}

type run struct {
	stored
	folder string
	// modified is when the journal was last written.
	modified time.Time
	// problem says why the journal could not be read to its end.
	problem error
	// damaged is the journal as it was when found damaged. It is read again
	// only when it changes, as it does when restored from a backup.
	damaged     fs.FileInfo
	startedOver bool
}

// catchUp stores every event that was in a journal when it was called. Unless
// thorough, it relies on the time of the runs folder to tell of new runs.
func (f *follower) catchUp(ctx context.Context, thorough bool) (err error) {
	defer func() {
		if err != nil {
			f.runs = nil
		}
	}()
	if f.runs == nil {
		if err := f.load(); err != nil {
			return err
		}
		thorough = true
	}
	if err := f.list(thorough); err != nil {
		return err
	}
	var b batch
	// In the order of the tables' key, which keeps a rebuild's parts disjoint.
	for _, id := range slices.Sorted(maps.Keys(f.open)) {
		r := f.open[id]
		if err := f.read(ctx, r, &b); err != nil {
			return err
		}
		if err := f.startOver(ctx, r, &b); err != nil {
			return err
		}
		if r.Sealed {
			delete(f.open, id)
		}
	}
	if err := f.flush(ctx, &b); err != nil || !thorough {
		return err
	}
	return f.verdicts.catchUp(f.dir, f.store.db)
}

// startOver forgets a run that was indexed further than recovery left its journal.
func (f *follower) startOver(ctx context.Context, r *run, b *batch) error {
	if !errors.Is(r.problem, journal.ErrDamaged) || r.startedOver {
		return nil
	}
	for _, name := range []string{manifestName, journal.DamagedName} {
		if _, err := os.Stat(filepath.Join(r.folder, name)); err != nil {
			return nil //nolint:nilerr // it has not been recovered, so its problem stands
		}
	}
	if err := f.flush(ctx, b); err != nil {
		return err
	}
	if err := f.store.forget([]string{r.RunID}); err != nil {
		return err
	}
	*r = run{stored: stored{progressRow: progressRow{RunID: r.RunID}}, folder: r.folder, startedOver: true}
	return f.read(ctx, r, b)
}

func (f *follower) load() error {
	all, err := f.store.load()
	if err != nil {
		return err
	}
	f.runs, f.open = map[string]*run{}, map[string]*run{}
	for id, s := range all {
		f.runs[id] = &run{stored: s}
		if !s.Sealed {
			f.open[id] = f.runs[id]
		}
	}
	return nil
}

// list takes up new runs and forgets those that are gone.
func (f *follower) list(thorough bool) error {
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
			f.runs[id] = &run{stored: stored{progressRow: progressRow{RunID: id}}}
			f.open[id] = f.runs[id]
		}
		if r := f.open[id]; r != nil {
			r.folder = filepath.Join(f.dir, entry.Name())
		}
	}
	var gone []string
	for id, r := range f.runs {
		if present[id] {
			continue
		}
		if r.lastEvent > 0 || r.lastFinding > 0 {
			gone = append(gone, id)
		}
		delete(f.runs, id)
		delete(f.open, id)
	}
	return f.store.forget(gone)
}

// read adds what is new in r's journal to b. Trouble with the journal becomes
// r's problem; an error is the store's.
func (f *follower) read(ctx context.Context, r *run, b *batch) error {
	// The manifest comes first: once it is seen, the size seen next is final.
	_, err := os.Stat(filepath.Join(r.folder, manifestName))
	sealed := err == nil
	path := filepath.Join(r.folder, journal.FileName)
	info, err := os.Stat(path)
	if err == nil && r.damaged != nil && info.Size() == r.damaged.Size() && info.ModTime().Equal(r.damaged.ModTime()) {
		return nil
	}
	r.problem, r.damaged = nil, nil
	switch {
	case err != nil:
		absent := errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
		if !absent || sealed || r.lastEvent > 0 { // else it is about to start, or is no run
			r.problem = err
		}
		return nil
	case !info.Mode().IsRegular():
		r.problem = fmt.Errorf("%s is not a regular file", path)
		return nil
	case info.Size() < r.Position.Offset:
		r.problem = fmt.Errorf("%w: it is shorter than it was", journal.ErrDamaged)
		return nil
	}

	r.modified = info.ModTime()
	before := r.Position
	if info.Size() > before.Offset {
		if err := f.readEvents(ctx, r, b, path, info.Size()); err != nil {
			return err
		}
	}
	switch {
	case errors.Is(r.problem, journal.ErrDamaged):
		r.damaged = info
	case r.problem != nil || !sealed:
	case info.Size() != r.Position.Offset || r.Ended == "":
		r.problem = fmt.Errorf("%w: it is sealed, but its end is missing", journal.ErrDamaged)
	default:
		r.Sealed = true
	}
	if r.Position.Seq == before.Seq && !r.Sealed {
		return nil
	}
	return b.addProgress(&r.stored)
}

// readEvents stops at size, so that a fast writer cannot keep it for ever.
func (f *follower) readEvents(ctx context.Context, r *run, b *batch, path string, size int64) error {
	file, err := os.Open(path)
	if err != nil {
		r.problem = err
		return nil
	}
	defer file.Close()
	for reader := journal.NewReader(io.NewSectionReader(file, 0, size), r.Position); ; {
		e, err := reader.Next()
		r.Position = reader.Position()
		if err != nil {
			if !errors.Is(err, io.EOF) {
				r.problem = err
			}
			return nil
		}
		r.describe(e)
		if err := b.addEvent(&r.stored, e); err != nil {
			return err
		}
		if b.full() {
			if err := b.addProgress(&r.stored); err != nil {
				return err
			}
			if err := f.flush(ctx, b); err != nil {
				return err
			}
		}
	}
}

func (f *follower) flush(ctx context.Context, b *batch) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	news := b.events.Len() > 0
	if err := f.store.write(b); err != nil {
		return err
	}
	if news {
		f.lastNews = time.Now()
	}
	return nil
}

// live reports whether some run is likely to write more.
func (f *follower) live() bool {
	for _, r := range f.open {
		if r.Ended == "" && r.problem == nil && time.Since(r.modified) < liveFor {
			return true
		}
	}
	return false
}

func (f *follower) warnings() []string {
	lines := slices.Clone(f.verdicts.problems)
	for id, r := range f.open {
		if r.problem != nil {
			lines = append(lines, fmt.Sprintf("run %s is indexed only up to event %d: %v", id, r.lastEvent, r.problem))
		}
	}
	slices.Sort(lines)
	return lines
}
