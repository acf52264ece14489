//go:build linux

package sandbox

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"amberlab/lab/keys"
)

// maxWaiting bounds the queue for one name, since each who waits holds a scenario.
const maxWaiting = 1024

// room counts the sandboxes that run and their memory, and those that each name has running
// or paused. It serves those who wait in order, and passes over any whose quota is full.
type room struct {
	most   int
	memory int64

	mu       sync.Mutex
	running  int
	promised int64
	owned    map[string]int
	queue    []*waiter
}

type waiter struct {
	// key is zero for a sandbox that is counted already.
	key     keys.Key
	memory  int64
	granted chan struct{}
}

func size(bytes int64) string { return humanize.IBytes(uint64(bytes)) }

// take returns what frees the place to run. Unless the key is zero, the sandbox also
// counts as its name's, until own takes it off.
func (r *room) take(ctx, life context.Context, key keys.Key, memory int64, wait Seconds) (free func(), err error) {
	if memory > r.memory {
		return nil, errorf(ErrPolicy, "the sandbox needs %s of memory, and the server has %s for all of them (ask for less, or ask an operator to raise --sandbox-memory)", size(memory), size(r.memory))
	}
	w := &waiter{key, memory, make(chan struct{})}
	r.change(func() {
		if crowd := slices.DeleteFunc(slices.Clone(r.queue), func(other *waiter) bool { return other.key.Name != key.Name }); len(crowd) >= maxWaiting {
			wait = 0
		}
		r.queue = append(r.queue, w)
	})
	patience := time.NewTimer(wait.Duration())
	defer patience.Stop()
	select {
	case <-w.granted:
	case <-patience.C:
	case <-ctx.Done():
		err = context.Cause(ctx)
	case <-life.Done():
		err = errStopping
	}
	r.change(func() {
		switch {
		case isClosed(w.granted):
			free, err = r.freeing(memory), nil
		case err != nil:
		case r.overQuota(key):
			err = errorf(ErrQuota, "%s has %d sandboxes running or paused, and the key's quota is %d (delete one, or set wait to queue)", key.Name, r.owned[key.Name], key.Sandboxes)
		case r.running >= r.most:
			err = errorf(ErrFull, "the server is at its limit of %d running sandboxes (set wait to queue, or ask an operator to raise --max-sandboxes)", r.most)
		default:
			err = errorf(ErrFull, "the server has promised %s of its %s of memory, and the rest is too little or is waited for (set wait to queue, or ask an operator to raise --sandbox-memory)", size(r.promised), size(r.memory))
		}
		r.queue = slices.DeleteFunc(r.queue, func(other *waiter) bool { return other == w })
	})
	return free, err
}

// extra takes a place whether or not there is one, for a sandbox that is about to give up its own.
func (r *room) extra(memory int64) (free func()) {
	r.change(func() { r.running, r.promised = r.running+1, r.promised+memory })
	return r.freeing(memory)
}

func (r *room) freeing(memory int64) func() {
	return sync.OnceFunc(func() { r.change(func() { r.running, r.promised = r.running-1, r.promised-memory }) })
}

func (r *room) overQuota(key keys.Key) bool {
	return key.Sandboxes > 0 && r.owned[key.Name] >= key.Sandboxes
}

func (r *room) own(name string, more int) { r.change(func() { r.owned[name] += more }) }

// change calls f, and then lets in those who now fit. Small ones do not pass a large one, which would starve.
func (r *room) change(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
	full := false
	r.queue = slices.DeleteFunc(r.queue, func(w *waiter) bool {
		if r.overQuota(w.key) {
			return false
		} else if full = full || r.running >= r.most || r.promised+w.memory > r.memory; full {
			return false
		}
		if r.running, r.promised = r.running+1, r.promised+w.memory; w.key.Name != "" {
			r.owned[w.key.Name]++
		}
		close(w.granted)
		return true
	})
}
