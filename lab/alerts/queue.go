package alerts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"amberlab/replay/evidence"
)

const (
	// backlog is the most messages that wait for one receiver.
	backlog = 1000
	// lifetime is how long after its event a message is still worth sending.
	lifetime = 72 * time.Hour
	// A message that failed waits for twice as long each time, up to maxRetry.
	maxRetry = 5 * time.Minute
	// So does its receiver, but only up to maxRest, since the fault may be that one message's.
	maxRest       = 10 * time.Second
	maxRetryAfter = 15 * time.Minute
)

// Stats are a receiver's counts since the Service started.
type Stats struct {
	Receiver string
	// Delivered and Failed count attempts. Dropped counts messages given up, and
	// Suppressed those over a run's limit.
	Delivered, Failed, Dropped, Suppressed int
	Pending                                int
}

type delivery struct {
	Format  int     `json:"format"`
	Message message `json:"message"`

	id       string
	stored   bool
	attempts int
	due      time.Time
}

// queue holds one receiver's messages: in memory, so that a full disk stops no
// alert, and from the next save in a file each.
type queue struct {
	dir        string
	log        *slog.Logger
	firstRetry time.Duration
	wake       chan struct{}

	mu       sync.Mutex
	receiver *Receiver
	waiting  []*delivery
	stats    Stats
	// untold counts the dropped messages that the receiver has not heard of.
	untold int
}

func (q *queue) path(d *delivery) string { return filepath.Join(q.dir, d.id+".json") }

// load takes up what an earlier process left.
func (q *queue) load() error {
	if err := os.MkdirAll(q.dir, 0o700); err != nil {
		return err
	}
	entries, err := os.ReadDir(q.dir)
	for _, entry := range entries {
		path, d := filepath.Join(q.dir, entry.Name()), &delivery{stored: true}
		if !strings.HasSuffix(path, ".json") {
			continue
		}
		err := evidence.ReadJSON(path, stateFormat, d)
		if d.id = d.Message.id(); err != nil || q.path(d) != path || !d.Message.whole() {
			q.log.Warn("alerts: a message is damaged or from a newer amberlab, and is not sent (remove it)", "file", path)
			continue
		}
		q.waiting = append(q.waiting, d)
	}
	slices.SortFunc(q.waiting, func(a, b *delivery) int { return a.Message.Timestamp.Compare(b.Message.Timestamp) })
	return err
}

// add never waits for the receiver. If the queue is full, the oldest message that is not of a freeze gives way.
func (q *queue) add(m message) {
	q.mu.Lock()
	defer q.mu.Unlock()
	d := &delivery{Format: stateFormat, Message: m, id: m.id()}
	if slices.ContainsFunc(q.waiting, func(other *delivery) bool { return other.id == d.id }) {
		return
	}
	if q.waiting = append(q.waiting, d); len(q.waiting) > backlog {
		victim := slices.IndexFunc(q.waiting, func(d *delivery) bool { return !d.Message.urgent() })
		q.drop(q.waiting[max(victim, 0)], fmt.Sprintf("more than %d are waiting", backlog))
	}
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

// drop and remove need the lock.
func (q *queue) drop(d *delivery, why string) {
	if !q.remove(d) {
		return
	}
	if q.untold == 0 {
		q.log.Warn("alerts: dropping messages", "why", why)
	}
	q.stats.Dropped++
	q.untold += max(1, d.Message.Data.Count)
}

func (q *queue) remove(d *delivery) bool {
	i := slices.Index(q.waiting, d)
	if i < 0 {
		return false
	}
	q.waiting = slices.Delete(q.waiting, i, i+1)
	if err := os.Remove(q.path(d)); d.stored && err != nil && !errors.Is(err, fs.ErrNotExist) {
		q.log.Warn("alerts: a message will be sent again after a restart", "error", err)
	}
	return true
}

// save puts every waiting message on disk.
func (q *queue) save() error {
	for {
		// One at a time, so that sending goes on meanwhile.
		q.mu.Lock()
		i := slices.IndexFunc(q.waiting, func(d *delivery) bool { return !d.stored })
		if i < 0 {
			q.mu.Unlock()
			return nil
		}
		d := q.waiting[i]
		err := evidence.WriteJSON(q.path(d), d)
		d.stored = err == nil
		q.mu.Unlock()
		if err != nil {
			return err
		}
	}
}

// next returns the message to try now, or else how long to wait for one.
// Freezes go first, and then what has failed least.
func (q *queue) next() (best *delivery, wait time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	now, wait := time.Now(), maxRetry
	rank := func(d *delivery) int {
		if d.Message.urgent() {
			return 0
		}
		return 1
	}
	for _, d := range slices.Clone(q.waiting) {
		switch {
		case now.Sub(d.Message.Timestamp) > lifetime:
			q.drop(d, fmt.Sprintf("they are over %.0f hours old", lifetime.Hours()))
		case d.due.After(now):
			wait = min(wait, d.due.Sub(now))
		case best == nil || cmp.Or(rank(d)-rank(best), d.attempts-best.attempts) < 0:
			best = d
		}
	}
	return best, wait
}

// run sends until ctx ends.
func (q *queue) run(ctx context.Context, r *Receiver) {
	defer r.transport.CloseIdleConnections()
	var failures int
	var reported string
	for ctx.Err() == nil {
		d, wait := q.next()
		if d == nil {
			sleep(ctx, wait, q.wake)
			continue
		}
		began := time.Now()
		err := r.send(ctx, d.Message)
		if err != nil && ctx.Err() != nil {
			return
		}
		rest := time.Minute/time.Duration(r.perMinute) - time.Since(began)
		if err == nil {
			if failures > 0 {
				q.log.Info("alerts: delivering again")
			}
			failures, reported = 0, ""
			q.delivered(d)
		} else {
			if failures++; err.Error() != reported {
				reported = err.Error()
				q.log.Warn("alerts: a delivery failed", "error", reported)
			}
			refused, _ := errors.AsType[refusal](err)
			q.failed(d, refused.status == http.StatusGone)
			rest = max(rest, q.backOff(failures, maxRest), min(refused.wait, maxRetryAfter))
		}
		sleep(ctx, rest, nil)
	}
}

func (q *queue) delivered(d *delivery) {
	q.mu.Lock()
	q.remove(d)
	q.stats.Delivered++
	var untold int
	if len(q.waiting) == 0 {
		untold, q.untold = q.untold, 0
	}
	q.mu.Unlock()
	if untold > 0 {
		q.add(message{Type: typeDropped, Timestamp: time.Now().UTC(), Data: data{
			Count: untold, Message: fmt.Sprintf("Messages that could not be delivered, and were dropped: %d", untold),
		}})
	}
}

func (q *queue) failed(d *delivery, forGood bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.stats.Failed++
	d.attempts++
	d.due = time.Now().Add(q.backOff(d.attempts, maxRetry))
	if forGood {
		q.drop(d, "it says that it is gone")
	}
}

// backOff has jitter, so that many labs do not return to a receiver at once.
func (q *queue) backOff(failures int, most time.Duration) time.Duration {
	wait := min(q.firstRetry<<min(failures-1, 20), most)
	return wait - rand.N(wait/4)
}

func sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) {
	select {
	case <-ctx.Done():
	case <-wake:
	case <-time.After(d):
	}
}
