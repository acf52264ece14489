//go:build linux

package sandbox

import (
	"context"
	"slices"
	"sync"
	"time"

	"amberlab/lab/keys"
)

// maxWaiting bounds the queue for one name, since each who waits holds a scenario.
const maxWaiting = 1024

// room counts the sandboxes that run, and those that each name has running or paused.
// It serves those who wait in order, and passes over any whose quota is full.
type room struct {
	most int

	mu      sync.Mutex
	running int
	owned   map[string]int
	queue   []*waiter
}

type waiter struct {
	// key is zero for a sandbox that is counted already.
	key     keys.Key
	granted chan struct{}
}

// take returns what frees the place to run. Unless the key is zero, the sandbox also
// counts as its name's, until own takes it off.
func (r *room) take(ctx, life context.Context, key keys.Key, wait Seconds) (free func(), err error) {
	w := &waiter{key, make(chan struct{})}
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
	r.mu.Lock()
	defer r.mu.Unlock()
	switch i := slices.Index(r.queue, w); {
	case i < 0:
		return sync.OnceFunc(func() { r.change(func() { r.running-- }) }), nil
	case err != nil:
	case r.overQuota(key):
		err = errorf(ErrQuota, "%s has %d sandboxes running or paused, and the key's quota is %d (delete one, or set wait to queue)", key.Name, r.owned[key.Name], key.Sandboxes)
	default:
		err = errorf(ErrFull, "the server is at its limit of %d running sandboxes (set wait to queue, or ask an operator to raise --max-sandboxes)", r.most)
	}
	r.queue = slices.DeleteFunc(r.queue, func(other *waiter) bool { return other == w })
	return nil, err
}

func (r *room) overQuota(key keys.Key) bool {
	return key.Sandboxes > 0 && r.owned[key.Name] >= key.Sandboxes
}

func (r *room) own(name string, more int) { r.change(func() { r.owned[name] += more }) }

// change calls f, and then lets in those who now fit.
func (r *room) change(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
	r.queue = slices.DeleteFunc(r.queue, func(w *waiter) bool {
		if r.running >= r.most || r.overQuota(w.key) {
			return false
		}
		if r.running++; w.key.Name != "" {
			r.owned[w.key.Name]++
		}
		close(w.granted)
		return true
	})
}

// extra takes a place whether or not there is one, for a sandbox that is about to give up its own.
func (r *room) extra() (free func()) {
	r.change(func() { r.running++ })
	return sync.OnceFunc(func() { r.change(func() { r.running-- }) })
}
