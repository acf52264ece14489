package run

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"slices"
	"sync"

	"amberlab/replay/evidence"
	"amberlab/scenarios"
	"amberlab/vmm/network"
)

const pooledNamespaces = 4

// Pool starts sandboxes' runs ahead of their requests. A spare is restored, given
// its identity and canaries, and preflighted. It serves one request, and only one
// that would have started the very same run. Any other is started as by Run, in a
// network namespace that was made ahead.
//
// Each request for a warm template has one like it started, in the oldest one's
// place if need be. So the spares follow what clients ask for, up to the size that Warm
// was given, and only until one goes unclaimed. The caller closes the Pool.
type Pool struct {
	log        *slog.Logger
	namespaces *network.Pool
	closed     context.Context
	close      context.CancelCauseFunc
	// starting is held by the one spare that is being started, so that they leave
	// the processors to the requests.
	starting chan struct{}
	tenders  sync.WaitGroup

	mu sync.Mutex
	// slots has each template's, from the one that was asked for longest ago.
	slots map[string][]*slot
}

// slot keeps one spare alive. Its fields are under the Pool's lock.
type slot struct {
	// first is the seed that Warm gave it.
	first, seed Options
	spare       *spare
	// failed says that it starts no more until the next request.
	failed bool
	// changed wakes the slot's goroutine.
	changed chan struct{}
}

// NewPool returns a Pool with no spares.
func NewPool(log *slog.Logger) *Pool {
	p := &Pool{log: log, namespaces: network.NewPool(pooledNamespaces), starting: make(chan struct{}, 1), slots: map[string][]*slot{}}
	p.closed, p.close = context.WithCancelCause(context.Background())
	return p
}

// Warm keeps count more spares of a request's template, at first for requests like it.
func (p *Pool) Warm(o Options, count int) {
	o.Driver = func(context.Context, *Remote) error { return errUnclaimed }
	seed, _ := seedOf(o)
	p.mu.Lock()
	defer p.mu.Unlock()
	for range count {
		sl := &slot{first: seed, seed: seed, changed: make(chan struct{}, 1)}
		p.slots[o.Scenario.Template] = append(p.slots[o.Scenario.Template], sl)
		p.tenders.Go(func() { p.tend(sl) })
	}
}

// Ready returns how many spares of a template can be claimed now.
func (p *Pool) Ready(template string) (count int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, sl := range p.slots[template] {
		if sl.isReady() {
			count++
		}
	}
	return count
}

func (sl *slot) isReady() bool {
	return sl.spare != nil && isClosed(sl.spare.ready) && !isClosed(sl.spare.done)
}

// Run is the function Run, on a spare if there is one that fits.
func (p *Pool) Run(ctx context.Context, o Options) (*evidence.Result, error) {
	if sp := p.take(o); sp != nil {
		err := sp.claim(o)
		if err == nil {
			defer context.AfterFunc(ctx, func() { sp.cancel(context.Cause(ctx)) })()
			<-sp.done
			return sp.result, sp.err
		}
		p.log.Info("a warm machine was not used", "template", o.Scenario.Template, "reason", err)
		defer func() { <-sp.done }()
	}
	return (&supervisor{Options: o, namespaces: p.namespaces}).explained(ctx)
}

func (sp *spare) claim(o Options) error {
	select {
	case sp.claims <- o:
		return <-sp.verdict
	case <-sp.done:
		return cmp.Or(sp.failure, sp.err, errUnclaimed)
	}
}

// take returns a spare for o, if there is one, and has the next started.
func (p *Pool) take(o Options) (sp *spare) {
	seed, ok := seedOf(o)
	p.mu.Lock()
	defer p.mu.Unlock()
	if !ok || len(p.slots[o.Scenario.Template]) == 0 {
		return nil
	}
	slots := p.slots[o.Scenario.Template]
	// Whichever slot serves the request, those that have failed start again.
	defer func() {
		for _, sl := range p.slots[o.Scenario.Template] {
			if sl.failed {
				sl.restart(sl.seed)
			}
		}
	}()
	if !noLarger(seed.Scenario, slots[0].first.Scenario) {
		return nil
	}
	fits := func(sl *slot) bool { return !sl.failed && alike(sl.seed, seed) }
	i := slices.IndexFunc(slots, func(sl *slot) bool { return sl.isReady() && fits(sl) })
	if i >= 0 {
		sp = slots[i].spare
	} else if i = slices.IndexFunc(slots, func(sl *slot) bool { return !fits(sl) }); i < 0 {
		return nil // all are on their way
	} else if old := slots[i].spare; old != nil {
		old.cancel(errUnclaimed)
	}
	sl := slots[i]
	sl.restart(seed)
	p.slots[o.Scenario.Template] = append(slices.Delete(slots, i, i+1), sl)
	return sp
}

// restart has the slot's goroutine start a spare from seed.
func (sl *slot) restart(seed Options) {
	sl.seed, sl.spare, sl.failed = seed, nil, false
	select {
	case sl.changed <- struct{}{}:
	default:
	}
}

// noLarger keeps a client from leaving behind more than the operator set aside.
func noLarger(s, most *scenarios.Scenario) bool {
	return !s.IsRange() && s.Limits.CPUs <= most.Limits.CPUs && s.Limits.Memory <= most.Limits.Memory && s.Limits.Disk <= most.Limits.Disk
}

// tend starts the slot's next spare whenever the last has been taken or has ended.
func (p *Pool) tend(sl *slot) {
	for p.closed.Err() == nil {
		select {
		case p.starting <- struct{}{}:
		case <-p.closed.Done():
			return
		}
		sp, life := p.start(sl)
		select {
		case <-sp.ready:
		case <-sp.done:
		}
		<-p.starting
		select {
		case <-sl.changed:
		case <-sp.done:
		}
		if life.Err() != nil {
			<-sp.done
		} else if err := p.drop(sl, sp); err != nil {
			// To try again unasked could fill the disk with the evidence of one fault.
			p.log.Warn("a warm machine failed, and the next is started at the next request", "template", sp.seed.Scenario.Template, "error", err)
			select {
			case <-sl.changed:
			case <-p.closed.Done():
			}
		}
	}
}

// drop takes out a spare that has ended in its slot, and returns its failure, if any.
func (p *Pool) drop(sl *slot, sp *spare) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if sl.spare != sp {
		return nil
	}
	err := errors.Join(sp.failure, sp.err)
	sl.seed, sl.spare, sl.failed = sl.first, nil, err != nil
	return err
}

// start returns the slot's new spare, and a context that ends if that is cancelled.
func (p *Pool) start(sl *slot) (*spare, context.Context) {
	p.mu.Lock()
	defer p.mu.Unlock()
	select {
	case <-sl.changed:
	default:
	}
	life, cancel := context.WithCancelCause(context.Background())
	sp := &spare{seed: sl.seed, cancel: cancel, ready: make(chan struct{}), done: make(chan struct{}), claims: make(chan Options), verdict: make(chan error)}
	if sl.spare = sp; p.closed.Err() != nil {
		cancel(errUnclaimed)
	}
	go func() {
		defer close(sp.done)
		s := &supervisor{Options: sp.seed, spare: sp, namespaces: p.namespaces}
		s.Progress, s.Driver = io.Discard, func(context.Context, *Remote) error { return errUnclaimed }
		sp.images = imagesOf(sp.seed)
		sp.result, sp.err = s.explained(life)
	}()
	return sp, life
}

// Close ends the spares, and leaves alone the runs that have been claimed. It may
// be called again.
func (p *Pool) Close() error {
	p.mu.Lock()
	p.close(errUnclaimed)
	for _, slots := range p.slots {
		for _, sl := range slots {
			if sl.spare != nil {
				sl.spare.cancel(errUnclaimed)
			}
		}
	}
	clear(p.slots)
	p.mu.Unlock()
	p.tenders.Wait()
	return p.namespaces.Close()
}
