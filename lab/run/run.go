// Package run supervises one run from its scenario to its sealed evidence.
//
// It fails closed: a finding that freezes, a silent sensor, a record that
// cannot be written and an interrupt all shut the network and pause every
// machine before anything else is done. It needs nothing outside this process
// to do so.
package run

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"amberlab/lab/home"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/scenarios"
	"amberlab/vmm/stopwatch"
)

// Options describe a run.
type Options struct {
	Home     home.Home
	Scenario *scenarios.Scenario
	// Parent, if not nil, gives the scenario, the VMM and the machine to go on from.
	Parent *Parent
	// Model, unless empty, takes the agent's place, as Scenario.WithModel says. So does a Person.
	Model, ModelURL string
	Person          *Person
	// Session does too, and can go on from a Parent that had one.
	Session Session
	// Driver does too, and can go on from a Parent that had one.
	Driver Driver
	// Time, unless 0, is the agent's time limit in place of the scenario's.
	Time time.Duration
	// VMM is the name of a VMM, or empty for this host's default.
	VMM    string
	Labels map[string]string
	// Owner is the name of the API key that asked for the run. A release has its parent's.
	Owner string
	// Observe lets only the rules that guard the lab freeze the run.
	Observe bool
	// Progress is told of a template that has to be built, and of warnings.
	Progress io.Writer
	// Watch, if not nil, sees each event once it has been judged. It must not block.
	Watch func(event.Event)
	// Ordered, if not nil, is told of the first order to freeze the run, before Run returns. That
	// includes one that came too late to change the outcome. It must not block, or call the run.
	Ordered func(Order)
	// Patience is how long the guest's sensor may be silent. Zero is DefaultPatience.
	Patience time.Duration
}

// ScenarioError says that the scenario cannot run as written. No VM was started.
type ScenarioError struct{ error }

// Unwrap returns the error with its file and line.
func (e ScenarioError) Unwrap() error { return e.error }

// Run runs a scenario. Once the run has a folder, every end gives a sealed
// result and a nil error, unless sealing itself fails. Cancelling ctx ends the
// run as incomplete.
func Run(ctx context.Context, o Options) (*evidence.Result, error) {
	return (&supervisor{Options: o}).explained(ctx)
}

func (s *supervisor) explained(ctx context.Context) (*evidence.Result, error) {
	result, err := s.run(ctx)
	return result, s.Home.Explain(err)
}

func (s *supervisor) run(ctx context.Context) (_ *evidence.Result, err error) {
	s.showToTap()
	if err := s.prepareHome(ctx); err != nil {
		return nil, err
	}
	// From here on an operator can freeze it, though a template may yet have to be built.
	id := newID()
	if s.work, err = s.Home.NewWork(ctx, id); err != nil {
		return nil, err
	}
	var orders string
	if orders, s.folder, err = s.hide(id); err == nil {
		s.inbox, err = openInbox(orders)
	}
	if err != nil {
		return nil, errors.Join(err, s.work.Close())
	}
	defer s.inbox.fifo.Close()
	s.inbox.report(s.Ordered)
	if s.desk, err = openDesk(s.work.Dir); err != nil {
		return nil, errors.Join(err, s.work.Close())
	}
	defer s.desk.close()
	result, err := s.supervise(ctx)
	s.inbox.shut(s.work.Dir)
	if err != nil && s.recorder != nil {
		// The work folder stays, so that the next start finishes the seal.
		return result, errors.Join(err, s.work.Abandon())
	}
	return result, errors.Join(err, s.work.Close())
}

func (s *supervisor) supervise(ctx context.Context) (*evidence.Result, error) {
	stopwatch.Lap(ctx, "prepare the home")
	if err := s.admit(ctx); err != nil {
		return nil, err
	}
	s.followTemplates()
	for _, m := range s.machines {
		held, err := m.template.Hold(ctx)
		if err != nil {
			return nil, err
		}
		defer held.Close()
	}
	if err := s.reserve(ctx); err != nil {
		return nil, err
	}
	s.running, s.stop = context.WithCancelCause(ctx)
	defer s.stop(nil)
	if err := s.openRecord(); err != nil {
		return nil, errors.Join(err, os.RemoveAll(string(s.folder)))
	}
	stopwatch.Lap(ctx, "open the record")
	s.serveDesk()
	if err := s.start(); err != nil {
		s.giveUp(err)
	} else if err := s.awaitClaim(); err != nil {
		s.giveUp(err)
	} else {
		// Until now only the lab's own code has run, so an order could wait for a
		// machine that can be kept and released.
		s.obeyOrders()
		s.stop(s.finish(s.drive()))
	}
	s.desk.close()
	s.noteOrder()
	return s.end(ctx)
}

// newID returns an id that sorts by time, to the millisecond.
func newID() string {
	var random [2]byte
	_, _ = rand.Read(random[:]) // documented never to fail
	now := time.Now().UTC()
	return fmt.Sprintf("%s-%03d%x", now.Format("20060102-150405"), now.Nanosecond()/1e6, random)
}

func folderOf(h home.Home, id string) evidence.Folder {
	return evidence.Folder(evidence.Folder(h.Runs()).Path(id))
}

// Reclaim seals the runs whose supervisors have died, and removes what they
// and any other job left behind.
func Reclaim(ctx context.Context, h home.Home) error {
	return h.Reclaim(ctx, func(name string) error { return folderOf(h, name).Recover(h.Key) })
}
