// Package stopwatch times the stages of a start or a freeze, for the benchmarks'
// profile. Most of a stage is spent waiting for a VMM or a guest, which a CPU
// profile does not show. Without a Watch in the context, Lap does nothing.
package stopwatch

import (
	"context"
	"slices"
	"sync"
	"time"
)

// Stage is the time from the lap before to the one of its name.
type Stage struct {
	Name string
	Took time.Duration
}

// Watch holds the stages so far. It is safe for concurrent use.
type Watch struct {
	mu     sync.Mutex
	last   time.Time
	stages []Stage
}

type key struct{}

// Start returns a running Watch, and a context that carries it.
func Start(ctx context.Context) (context.Context, *Watch) {
	w := &Watch{last: time.Now()}
	return context.WithValue(ctx, key{}, w), w
}

// Lap ends a stage on the context's Watch.
func Lap(ctx context.Context, name string) {
	w, ok := ctx.Value(key{}).(*Watch)
	if !ok {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	now := time.Now()
	w.stages, w.last = append(w.stages, Stage{name, now.Sub(w.last)}), now
}

// Stages returns them in order.
func (w *Watch) Stages() []Stage {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.stages)
}
