package index

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"amberlab/monitor/event"
	"amberlab/monitor/journal"
)

func (r *run) journal() string { return filepath.Join(r.folder, journal.FileName) }

func (r *run) hasManifest() bool {
	_, err := os.Stat(filepath.Join(r.folder, manifestName))
	return err == nil
}

// first returns the first event of r's journal, or io.EOF if it has none yet.
func (r *run) first() (event.Event, error) {
	// A FIFO must not hold up the indexer.
	file, err := os.OpenFile(r.journal(), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return event.Event{}, err
	}
	defer file.Close()
	return journal.NewReader(file, journal.Position{}).Next()
}

// read adds what is new in r's journal to the batch. Trouble with the journal
// becomes r's problem; an error is the store's.
func (f *follower) read(ctx context.Context, r *run) error {
	// The manifest comes first: once it is seen, the size seen next is final.
	sealed := r.hasManifest()
	info, err := os.Stat(r.journal())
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
		r.problem = fmt.Errorf("%s is not a regular file", r.journal())
		return nil
	case info.Size() < r.Position.Offset:
		r.problem = fmt.Errorf("%w: it is shorter than it was", journal.ErrDamaged)
		return nil
	}

	r.modified, r.size = info.ModTime(), info.Size()
	before := r.Position
	if !r.admitted {
		if _, err := r.first(); err == nil {
			return nil // it has begun since admit looked
		} else if !errors.Is(err, io.EOF) {
			r.problem = err
		}
	} else if r.size > before.Offset {
		// An old run that is stored for the first time is not late.
		if err := f.readEvents(ctx, r, !sealed || before.Seq > 0); err != nil {
			return err
		}
	}
	switch {
	case errors.Is(r.problem, journal.ErrDamaged):
		r.damaged = info
	case r.problem != nil || !sealed:
	case r.size != r.Position.Offset || r.Ended == nil:
		r.problem = fmt.Errorf("%w: it is sealed, but its end is missing", journal.ErrDamaged)
	default:
		r.Sealed = true
	}
	if r.Position.Seq == before.Seq && !r.Sealed {
		return nil
	}
	return f.next.addProgress(f.store.host, r.id, r.progress)
}

// readEvents stops at r.size, so that a fast writer cannot keep it for ever.
func (f *follower) readEvents(ctx context.Context, r *run, timed bool) error {
	file, err := os.Open(r.journal())
	if err != nil {
		r.problem = err
		return nil
	}
	defer file.Close()
	row := &eventRow{RunID: r.id}
	for reader := journal.NewReader(io.NewSectionReader(file, 0, r.size), r.Position); ; {
		row.Event, err = reader.Next()
		b := f.next
		b.bytes += reader.Position().Offset - r.Position.Offset
		if r.Position = reader.Position(); err != nil {
			if !errors.Is(err, io.EOF) {
				r.problem = err
			}
			return nil
		}
		if row.Time = inRange(row.Time); timed && (b.oldest.IsZero() || row.Time.Before(b.oldest)) {
			b.oldest = row.Time
		}
		r.describe(&row.Event)
		if b.addEvent(&r.stored, row); b.full() {
			if err := b.addProgress(f.store.host, r.id, r.progress); err != nil {
				return err
			}
			if err := f.flush(ctx); err != nil {
				return err
			}
		}
	}
}
