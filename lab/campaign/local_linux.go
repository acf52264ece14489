package campaign

import (
	"cmp"
	"context"
	"errors"
	"io"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"amberlab/lab/home"
)

// Local runs a campaign on this host.
type Local struct {
	Home    home.Home
	File    *File
	Ledger  *Ledger
	Runner  Runner
	Display Display
	// Progress is for the runs' own news, such as a template that has to be built.
	Progress io.Writer
	// Began, if not nil, is called as each run begins, and may take its time.
	Began func()
	// Backoff is the wait before a first retry, and doubles with each.
	Backoff time.Duration
}

// sitting is one call of Run.
type sitting struct {
	Local
	held func() bool
	// starting ends when no more runs may start, and freezing when the live ones may not go on.
	starting, freezing context.Context
	stopStarting       context.CancelFunc
	freeze             context.CancelCauseFunc
	tokens             atomic.Uint64
	halt               atomic.Pointer[Halt]

	mu       sync.Mutex
	tally    Tally
	progress Progress
	// ended is closed, and replaced, whenever a run ends.
	ended chan struct{}
	err   error
}

// Run makes the runs that are left, and returns why it ended early, or nil.
// With an error, this host could not start a run.
func (l Local) Run(ctx context.Context) (_ *Halt, err error) {
	s := &sitting{Local: l, ended: make(chan struct{})}
	if s.held, err = WatchHold(l.Home); err != nil {
		return &Halt{ByLab, err.Error()}, err
	}
	s.starting, s.stopStarting = context.WithCancel(ctx)
	defer s.stopStarting()
	s.freezing, s.freeze = context.WithCancelCause(context.Background())
	defer s.freeze(nil)
	s.tokens.Store(l.Ledger.Tokens())
	s.progress = l.Ledger.Progress(l.File)
	l.Display.Begin(l.Ledger.Record, s.progress)
	var halt *Halt
	if s.tally, halt = l.Ledger.Check(l.File.Stop); halt != nil {
		return halt, nil
	}

	// A run that is just starting is not yet among those that the operator's order finds.
	go func() {
		for {
			select {
			case <-s.freezing.Done():
				return
			case <-time.After(200 * time.Millisecond):
				s.heedHold()
			}
		}
	}()
	var runs errgroup.Group
	runs.SetLimit(cmp.Or(l.File.Concurrency, max(1, runtime.NumCPU()/2)))
	for _, job := range l.Ledger.Left(l.File) {
		if s.starting.Err() != nil {
			break
		}
		runs.Go(func() error {
			s.pursue(ctx, job)
			return nil
		})
	}
	_ = runs.Wait() // none fails
	switch halt := s.halt.Load(); {
	case halt != nil:
		return halt, s.err
	case s.err != nil:
		return &Halt{ByLab, clip(s.err.Error())}, s.err
	case len(l.Ledger.Left(l.File)) == 0:
		return nil, nil
	case ctx.Err() != nil:
		return &Halt{ByInterrupt, "it was interrupted"}, nil
	}
	return OutOfTokens(l.File.Tokens), nil
}

func (s *sitting) spent() bool { return s.File.Tokens > 0 && s.tokens.Load() >= s.File.Tokens }

// stop does not wait for mu, since a run's recorder calls it.
func (s *sitting) stop(halt *Halt) {
	if halt == nil {
		return
	}
	s.halt.CompareAndSwap(nil, halt)
	s.stopStarting()
	s.freeze(errors.New(halt.Reason))
}

func (s *sitting) heedHold() {
	if s.held() {
		s.stop(&Halt{ByOperator, "an operator froze all of this host's runs"})
	}
}

func (s *sitting) mayStart() bool {
	if s.heedHold(); s.spent() {
		s.stopStarting()
	}
	return s.starting.Err() == nil
}

// pursue tries a job until it has a result or no retries.
func (s *sitting) pursue(ctx context.Context, job Job) {
	for backoff := s.Backoff; s.mayStart(); backoff = min(2*backoff, time.Minute) {
		s.mu.Lock()
		s.progress.Live++
		s.show()
		s.mu.Unlock()
		a, err := s.try(ctx, job)
		again, room := s.settle(job, a, err)
		if !again {
			return
		}
		var rested <-chan time.Time
		if room == nil {
			rested = time.After(backoff)
		}
		select {
		case <-s.starting.Done():
		case <-room:
		case <-rested:
		}
	}
}

func (s *sitting) try(ctx context.Context, job Job) (Attempt, error) {
	var counted uint64
	var began sync.Once
	watch := func(a Attempt) {
		s.tokens.Add(a.Tokens - counted)
		counted = a.Tokens
		s.stop(s.File.Stop.Fired(a))
		if s.Began != nil && a.Run != "" {
			began.Do(func() { go s.Began() })
		}
	}
	a, err := s.Runner(ctx, Try{s.Home, s.Ledger.Record, s.File.Settings, job, s.Progress, s.freezing, watch, s.spent})
	watch(a)
	return a, err
}

// settle records an attempt, and says whether to make another. If the host had no
// room for it, room is closed when that may have changed.
func (s *sitting) settle(job Job, a Attempt, err error) (again bool, room <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.show()
	s.progress.Live--
	if a.Run == "" && err != nil && !IsRefusal(err) && s.progress.Live > 0 {
		return true, s.ended
	}
	status := func() Status { return s.Ledger.Attempts[job.Key()].Status(s.Ledger.Sitting, s.File.Retries) }
	if a.Run != "" {
		err = errors.Join(err, s.Ledger.Append(a))
		s.progress.count(status(), History{a})
		s.show()
		s.Display.Ended(job, a)
		s.tally.Count(a)
		s.stop(s.File.Stop.Reached(s.tally))
		close(s.ended)
		s.ended = make(chan struct{})
	}
	// Going on would use up every run's retries on a full disk or a missing key.
	if err != nil {
		s.err = cmp.Or(s.err, err)
		s.stopStarting()
	}
	return status() == Pending, nil
}

func (s *sitting) show() {
	s.progress.Tokens = s.tokens.Load()
	s.Display.Progress(s.progress)
}
