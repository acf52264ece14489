//go:build linux

package api

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"amberlab/lab/feed"
	"amberlab/lab/home"
	"amberlab/monitor/event"
)

// boardSize is how many notices are kept in memory.
const boardSize = 10_000

// posted is a notice with its id: its time in nanoseconds, or just more than the
// id before it. So an id means as much to the next server as to this one.
type posted struct {
	Notice
	id int64
}

// board puts the notices of all runs in one order, for any number of streams.
type board struct {
	home home.Home
	feed *feed.Feed
	// closed says that nothing more will be posted.
	closed chan struct{}

	mu sync.Mutex
	// notices has all that come after the id base.
	base    int64
	notices []posted
}

func newBoard(h home.Home) *board {
	now := time.Now()
	return &board{home: h, feed: feed.New(h, feed.State{Since: now}), closed: make(chan struct{}), base: now.UnixNano()}
}

// gather returns the notices that a feed has after a time, in order. It gives up
// on catching up with a flood when enough says so.
func gather(f *feed.Feed, after int64, enough func() bool) (found []Notice, err error) {
	for more := true; more; more = more && !enough() {
		var trouble error
		more, trouble = f.Poll(func(run *event.Run, e *event.Event) {
			if (e.Kind == event.KindRunStart || e.Kind == event.KindFinding || e.Kind == event.KindRunEnd) && e.Time.UnixNano() > after {
				found = append(found, noticeOf(run, e))
			}
		})
		err = errors.Join(err, trouble)
	}
	slices.SortStableFunc(found, func(a, b Notice) int { return a.Time.Compare(b.Time) })
	return found, err
}

// follow posts notices until stop is closed, and once more.
func (b *board) follow(stop <-chan struct{}, log *slog.Logger) {
	defer close(b.closed)
	opened := b.latest()
	var held []Notice
	for last := false; !last; {
		select {
		case <-stop:
			last = true
		case <-time.After(poll):
		}
		began := time.Now()
		found, err := gather(b.feed, opened, func() bool { return time.Since(began) > time.Second })
		if err != nil {
			log.Warn("follow the runs", "error", err)
		}
		// A run that was read early in this round may have an older notice to come, so the newest wait for the next.
		due := slices.IndexFunc(found, func(n Notice) bool { return n.Time.After(began) })
		if due < 0 || last {
			due = len(found)
		}
		held = append(held, found[:due]...)
		slices.SortStableFunc(held, func(a, b Notice) int { return a.Time.Compare(b.Time) })
		b.post(held)
		held = found[due:]
	}
}

func (b *board) post(notices []Notice) {
	id := b.latest()
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, n := range notices {
		id = max(id+1, n.Time.UnixNano())
		b.notices = append(b.notices, posted{n, id})
	}
	if extra := len(b.notices) - boardSize; extra > 0 {
		b.base, b.notices = b.notices[extra-1].id, b.notices[extra:]
	}
}

func (b *board) latest() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.notices) == 0 {
		return b.base
	}
	return b.notices[len(b.notices)-1].id
}

// since returns the next notices after an id. Those that are older than the board
// come from the journals, and end with an empty one that has the board's base.
func (b *board) since(ctx context.Context, id int64) ([]posted, error) {
	b.mu.Lock()
	base, notices := b.base, b.notices
	b.mu.Unlock()
	if id >= base {
		next, _ := slices.BinarySearchFunc(notices, id, func(n posted, id int64) int { return cmp.Or(cmp.Compare(n.id, id), -1) })
		return notices[next:], nil
	}
	// A damaged run must not end the stream of all others.
	found, _ := gather(feed.New(b.home, feed.State{Since: time.Unix(0, id)}), id, func() bool { return ctx.Err() != nil })
	var old []posted
	for _, n := range found {
		if n.Time.UnixNano() <= base {
			old = append(old, posted{n, n.Time.UnixNano()})
		}
	}
	return append(old, posted{id: base}), context.Cause(ctx)
}
