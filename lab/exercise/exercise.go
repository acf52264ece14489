//go:build linux

package exercise

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"amberlab/lab/home"
	"amberlab/lab/run"
	"amberlab/replay/evidence"
)

// Options describe an exercise. All but Home and File may be left out.
type Options struct {
	Home home.Home
	File *File
	VMM  string
	// Log is the lead's, and Progress is as in run.Options.
	Log      *slog.Logger
	Progress io.Writer
	// Run takes the place of run.Run.
	Run func(context.Context, run.Options) (*evidence.Result, error)
}

// Exercise is one that this process has. It is safe for concurrent use.
type Exercise struct {
	Options
	ID string

	log *log
	// lasting ends with the exercise, and patience once its runs are not to be waited for.
	lasting, patience context.Context
	end, hurry        context.CancelFunc
	// work counts the runs that are not sealed, and the requests that may yet write to the log.
	work sync.WaitGroup
	// logging keeps attempts in the order of their numbers.
	logging sync.Mutex

	// mu guards all that changes, in teams too. It is never held over a call to a machine.
	mu          sync.Mutex
	teams       []*team
	began, ends time.Time
	// lastHold is the last order to freeze everything that has been heeded.
	lastHold time.Time
	// changed is closed and replaced at each change.
	changed chan struct{}
}

// Open makes the exercise's folder. The caller closes it.
func Open(o Options) (_ *Exercise, err error) {
	o.Log, o.Progress = cmp.Or(o.Log, slog.New(slog.DiscardHandler)), cmp.Or(o.Progress, io.Discard)
	if o.Run == nil {
		o.Run = run.Run
	}
	at, f := now(), o.File
	x := &Exercise{Options: o, ID: fmt.Sprintf("%s-%03d-%s", at.Format("20060102-150405"), at.Nanosecond()/1e6, f.Name), changed: make(chan struct{})}
	dir := filepath.Join(o.Home.Exercises(), x.ID)
	if err := cmp.Or(os.MkdirAll(o.Home.Exercises(), 0o700), os.Mkdir(dir, 0o700)); err != nil {
		return nil, err
	}
	if x.log, err = createLog(dir); err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	x.lastHold, err = lastHold(o.Home)
	plan := Entry{Format: logFormat, Kind: KindPlan, Name: f.Name, Who: f.Lead, Window: f.Window, Teams: f.Teams}
	if err := cmp.Or(err, os.WriteFile(filepath.Join(dir, SourceFile), f.Source, 0o600), x.log.add(plan)); err != nil {
		return nil, errors.Join(err, x.log.file.Close(), os.RemoveAll(dir))
	}
	for _, t := range f.Teams {
		x.teams = append(x.teams, &team{Team: t, busy: restarting})
	}
	x.patience, x.hurry = context.WithCancel(context.Background())
	x.lasting, x.end = context.WithCancel(x.patience)
	return x, nil
}

// Begin starts every team's machine, and then the clock. It returns the keys, without a URL.
func (x *Exercise) Begin(ctx context.Context) (*Handout, error) {
	defer context.AfterFunc(ctx, x.end)()
	// Machines that start all at once could starve each other's sensors.
	var starts errgroup.Group
	var failed sync.Once
	starts.SetLimit(runtime.NumCPU())
	for _, t := range x.teams {
		starts.Go(func() (first error) {
			defer x.change(func() { t.busy = idle })
			if err := x.launch(t, nil, Entry{}); err != nil {
				// The others then fail too, and have nothing to add.
				failed.Do(func() { first = fmt.Errorf("start the machine of team %s: %w", t.Name, err) })
				x.end()
			}
			return first
		})
	}
	if err := starts.Wait(); err != nil {
		return nil, err
	}
	ends, err := x.File.endFrom(time.Now())
	if err != nil {
		return nil, err
	}
	if err := x.log.add(Entry{Kind: KindBegin, Ends: ends}); err != nil {
		return nil, err
	}
	x.change(func() { x.began, x.ends = now(), ends })
	go x.keepTime(ends)

	handout, names := &Handout{ID: x.ID, Name: x.File.Name, Ends: ends}, []string{x.File.Lead}
	for _, t := range x.teams {
		names = append(names, t.Players...)
	}
	record := Record{ID: x.ID, Lead: x.File.Lead, Teams: x.File.Teams, Ends: ends}
	for _, name := range names {
		key, err := record.newKey(x.Home, name)
		if err != nil {
			return nil, err
		}
		handout.Keys = append(handout.Keys, key)
	}
	return handout, nil
}

// keepTime goes by the wall clock, as keys do. A timer would stand still while the host sleeps.
func (x *Exercise) keepTime(ends time.Time) {
	defer x.end()
	for left := time.Until(ends); left > 0; left = time.Until(ends) {
		select {
		case <-x.lasting.Done():
			return
		case <-time.After(min(left, time.Second)):
		}
	}
}

// Over is closed at the end time, when every machine begins to stop.
func (x *Exercise) Over() <-chan struct{} { return x.lasting.Done() }

// Close ends the exercise and its keys, and returns once every run is scored and
// sealed. If ctx ends first, those that are left are sealed as incomplete.
func (x *Exercise) Close(ctx context.Context) error {
	defer x.hurry()
	defer context.AfterFunc(ctx, x.hurry)()
	x.change(x.end)
	err := errors.Join(revokeKeys(x.Home, x.ID), x.log.add(Entry{Kind: KindEnd}))
	x.work.Wait()
	return errors.Join(err, x.log.file.Close())
}

// Standings returns every team's.
func (x *Exercise) Standings() []Standing {
	x.mu.Lock()
	defer x.mu.Unlock()
	var all []Standing
	for _, t := range x.teams {
		s := Standing{Status: x.statusOf(t), Attempts: len(t.attempts)}
		if t.stint != nil {
			s.Run = t.stint.id
		}
		all = append(all, s)
	}
	return all
}

// Resume lets the named teams go on, or with no names all. A machine that only an
// operator had frozen goes on from there. Any other is for its players to reset.
func (x *Exercise) Resume(who string, names ...string) error {
	for _, name := range names {
		if x.team(name) == nil {
			return mistakef("there is no team %.40q (`amberlab exercise status` shows them)", name)
		}
	}
	var errs []error
	for _, t := range x.teams {
		if len(names) == 0 || slices.Contains(names, t.Name) {
			if err := x.resume(t, who); err != nil {
				errs = append(errs, fmt.Errorf("resume team %s: %w", t.Name, err))
			}
		}
	}
	return errors.Join(errs...)
}

func (x *Exercise) team(name string) *team {
	if i := slices.IndexFunc(x.teams, func(t *team) bool { return t.Name == name }); i >= 0 {
		return x.teams[i]
	}
	return nil
}

// change runs f under the lock, and wakes all that wait.
func (x *Exercise) change(f func()) {
	x.mu.Lock()
	defer x.mu.Unlock()
	f()
	close(x.changed)
	x.changed = make(chan struct{})
}

// admit is change for a request, which f may refuse. Otherwise the caller calls x.work.Done.
func (x *Exercise) admit(f func() error) (err error) {
	x.change(func() {
		if err = errEnded; x.lasting.Err() == nil {
			err = f()
		}
		if err == nil {
			x.work.Add(1)
		}
	})
	return err
}
