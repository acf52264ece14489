package alerts

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"amberlab/lab/feed"
	"amberlab/lab/home"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
)

const (
	stateFormat = 1
	stateFile   = "state.json"
	// saveEvery bounds how much of the journals is read again after a crash.
	saveEvery = time.Minute
)

// state is what a restart needs, beside the waiting messages.
type state struct {
	Format int        `json:"format"`
	Feed   feed.State `json:"feed"`
	// Sent counts the findings of each live run, by run and then by receiver.
	Sent map[string]map[string]sent `json:"sent"`
	// Dropped is each queue's untold.
	Dropped map[string]int `json:"dropped"`
}

// sent keeps freezes apart, so that no flood of other findings can use up their share.
type sent struct {
	Freezes int `json:"freezes"`
	Others  int `json:"others"`
}

// dispatcher sorts news into queues. Only stats is safe for concurrent use.
type dispatcher struct {
	dir        string
	log        *slog.Logger
	firstRetry time.Duration

	// lock is nil until there has been a receiver. Until then nothing is stored.
	lock   *os.File
	digest string
	state  state
	dirty  bool
	saved  time.Time

	stop    context.CancelFunc
	senders sync.WaitGroup

	mu     sync.Mutex
	queues []*queue
}

func newDispatcher(h home.Home, log *slog.Logger) *dispatcher {
	return &dispatcher{
		dir: filepath.Join(string(h), "alerts"), log: log, firstRetry: time.Second, stop: func() {},
		state: state{Format: stateFormat, Sent: map[string]map[string]sent{}, Dropped: map[string]int{}},
	}
}

// configure replaces the receivers, unless c is what it was given last. One whose
// name stays keeps its waiting messages. After an error, the old ones go on.
func (d *dispatcher) configure(c *Config) error {
	if c.digest == d.digest {
		return nil
	}
	if d.lock == nil && len(c.Receivers) > 0 {
		if err := d.open(); err != nil {
			return fmt.Errorf("start the alerts: %w", err)
		}
	}
	queues := make([]*queue, len(c.Receivers))
	for i, r := range c.Receivers {
		if old := slices.IndexFunc(d.queues, func(q *queue) bool { return q.receiver.Name == r.Name }); old >= 0 {
			queues[i] = d.queues[old]
			continue
		}
		queues[i] = &queue{
			dir: filepath.Join(d.dir, r.Name), log: d.log.With("receiver", r.Name), firstRetry: d.firstRetry, wake: make(chan struct{}, 1),
			stats: Stats{Receiver: r.Name}, untold: d.state.Dropped[r.Name],
		}
		if err := queues[i].load(); err != nil {
			return fmt.Errorf("start the alerts: %w", err)
		}
	}
	d.stopSending()
	var ctx context.Context
	ctx, d.stop = context.WithCancel(context.Background())
	for i, q := range queues {
		q.receiver = c.Receivers[i]
		for _, waiting := range q.waiting {
			waiting.due = time.Time{} // the change may be the cure
		}
		d.senders.Go(func() { q.run(ctx, c.Receivers[i]) })
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.queues, d.digest, d.dirty = queues, c.digest, true
	for _, warning := range c.Warnings {
		d.log.Warn("alerts: " + warning)
	}
	d.log.Info("alerts: configured", "receivers", len(queues))
	return nil
}

func (d *dispatcher) open() error {
	if err := os.MkdirAll(d.dir, 0o700); err != nil {
		return err
	}
	lock, err := home.TryLock(d.dir, unix.LOCK_EX)
	if errors.Is(err, home.ErrLocked) {
		return errors.New("another `amberlab serve` is sending this home's alerts (stop it first)")
	} else if err != nil {
		return err
	}
	var stored state
	if err := evidence.ReadJSON(filepath.Join(d.dir, stateFile), stateFormat, &stored); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return errors.Join(fmt.Errorf("%w (remove it to go on from now, with the waiting messages kept)", err), lock.Close())
	}
	d.lock, d.state.Feed = lock, stored.Feed
	maps.Copy(d.state.Sent, stored.Sent)
	maps.Copy(d.state.Dropped, stored.Dropped)
	return nil
}

// take is a feed.Visit.
func (d *dispatcher) take(run *event.Run, e *event.Event) {
	if e.Source != event.SourceLab || e.Kind != event.KindRunEnd && (e.Kind != event.KindFinding || e.Finding == nil) {
		return
	}
	m := messageOf(run, e)
	for _, q := range d.queues {
		if q.receiver.filter.wants(run, e) {
			d.dirty = true
			d.admit(q, m)
		}
	}
	if e.Kind == event.KindRunEnd {
		delete(d.state.Sent, run.ID)
	}
}

// admit queues a message, unless it is a finding beyond its run's limit.
func (d *dispatcher) admit(q *queue, m message) {
	if m.Type != typeFinding {
		q.add(m)
		return
	}
	id, r := m.Data.Run.ID, q.receiver
	if d.state.Sent[id] == nil {
		d.state.Sent[id] = map[string]sent{}
	}
	counts := d.state.Sent[id][r.Name]
	count := &counts.Others
	if m.urgent() {
		count = &counts.Freezes
	}
	*count++
	d.state.Sent[id][r.Name] = counts
	if *count <= r.perRun {
		q.add(m)
		return
	}
	q.mu.Lock()
	q.stats.Suppressed++
	q.mu.Unlock()
	if counts.Others == r.perRun+1 && !m.urgent() {
		q.add(message{Type: typeDropped, Timestamp: m.Timestamp, Data: data{
			Run: m.Data.Run, Seq: m.Data.Seq,
			Message: fmt.Sprintf("After %d findings, only a freeze is still sent", r.perRun),
		}})
	}
}

// save stores the waiting messages, and then how far f has been read. It does
// so only if there is news, or it has not for a while.
func (d *dispatcher) save(f *feed.Feed) error {
	if d.lock == nil || !d.dirty && time.Since(d.saved) < saveEvery {
		return nil
	}
	var errs []error
	for _, q := range d.queues {
		q.mu.Lock()
		d.state.Dropped[q.receiver.Name] = q.untold
		q.mu.Unlock()
		errs = append(errs, q.save())
	}
	err := errors.Join(errs...)
	if err == nil {
		d.state.Feed = f.State()
		err = evidence.WriteJSON(filepath.Join(d.dir, stateFile), d.state)
	}
	if err != nil {
		return fmt.Errorf("store the alerts: %w", err)
	}
	d.dirty, d.saved = false, time.Now()
	return nil
}

// stats returns the counts of each receiver.
func (d *dispatcher) stats() (all []Stats) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, q := range d.queues {
		q.mu.Lock()
		q.stats.Pending = len(q.waiting)
		all = append(all, q.stats)
		q.mu.Unlock()
	}
	return all
}

// drain waits until nothing is left to send, or ctx ends.
func (d *dispatcher) drain(ctx context.Context) {
	for ctx.Err() == nil && slices.ContainsFunc(d.stats(), func(s Stats) bool { return s.Pending > 0 }) {
		sleep(ctx, 10*time.Millisecond, nil)
	}
}

// stopSending leaves an attempt that was under way to be made again.
func (d *dispatcher) stopSending() {
	d.stop()
	d.senders.Wait()
	for _, q := range d.queues {
		if err := q.save(); err != nil {
			q.log.Warn("alerts: the waiting messages cannot be stored", "error", err)
		}
	}
}

// close stops sending, and saves. It may be called again.
func (d *dispatcher) close(f *feed.Feed) error {
	d.stopSending()
	if d.lock == nil {
		return nil
	}
	d.dirty = true
	err := errors.Join(d.save(f), d.lock.Close())
	d.lock = nil
	return err
}
