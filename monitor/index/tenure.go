package index

import (
	"context"
	"time"
)

// This file decides which runs the store holds, and for how long.

const sweepEvery = time.Minute

// tooOld goes by whole hours, so that runs are deleted many at a time.
func (f *follower) tooOld(started time.Time) bool {
	return f.retention > 0 && started.Before(time.Now().Add(-f.retention).Truncate(time.Hour))
}

// admit decides on each open run that has begun and is not yet being stored.
func (f *follower) admit(ctx context.Context) error {
	fresh := runSet{}
	for id, r := range f.open {
		if r.admitted {
			continue
		}
		switch first, err := r.first(); {
		case err != nil: // read says what is wrong
		case !r.held() && f.tooOld(first.Time) && r.hasManifest():
			r.expired = true
			delete(f.open, id)
		case f.store.shared:
			fresh[id] = &r.stored
		default:
			r.admitted = true
		}
	}
	foreign, err := f.store.adopt(ctx, fresh)
	if err != nil {
		return err
	}
	for id := range fresh {
		r := f.open[id]
		r.wholeElsewhere, r.foreign = foreign[id]
		if r.admitted = !r.foreign; r.foreign {
			delete(f.open, id)
		}
	}
	return nil
}

// sweep removes the runs that have grown too old, and looks again at those that
// another host held: it may have let them go.
func (f *follower) sweep(ctx context.Context) error {
	f.lastSweep = time.Now()
	var old []*run
	for id, r := range f.runs {
		switch {
		case r.foreign:
			f.open[id] = r
		case r.Position.Seq > 0 && f.tooOld(r.Started) && (r.Sealed || r.folder == "" || r.hasManifest()):
			old = append(old, r)
		}
	}
	return f.forget(ctx, old...)
}

// reindex removes this host's rows of each run whose journal is here, so that
// the next catchUp reads it anew. With prune, the host's other runs go too.
func (f *follower) reindex(ctx context.Context, prune bool) (err error) {
	defer func() { f.runs = nil }()
	if err := f.load(ctx); err != nil {
		return err
	}
	var all []*run
	for _, r := range f.runs {
		all = append(all, r)
	}
	if err := f.list(ctx, true); err != nil {
		return err
	}
	var doomed []*run
	for _, r := range all {
		if r.folder == "" {
			if prune {
				doomed = append(doomed, r)
			}
		} else if _, err := r.first(); err == nil {
			doomed = append(doomed, r)
		}
	}
	return f.forget(ctx, doomed...)
}
