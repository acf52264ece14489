package run

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"time"

	"amberlab/classifiers"
	"amberlab/envd/client"
	"amberlab/lab/egress"
	"amberlab/lab/image"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
)

const (
	// spareDir, in a spare's work folder, has all that would show it to be a run.
	spareDir = "spare"
	// maxHeld is far more events than a guest gives while nothing runs in it.
	maxHeld = 1000
	// spareLife bounds how old a preflight can be, and how far an id's time can be
	// from its run's start.
	spareLife = 10 * time.Minute
)

var errUnclaimed = errors.New("no request claimed it")

// spare is a run that has been started ahead of its request, as far as the end of
// its preflight. It is watched like any other, and no workload runs while it waits.
type spare struct {
	// seed is the request that it was started for, less all that a claim brings.
	seed   Options
	cancel context.CancelCauseFunc
	// ready is closed once it can be claimed, and done once its run has ended.
	ready, done chan struct{}
	claims      chan Options
	// verdict says whether the claim was taken.
	verdict chan error
	images  map[string]*image.Image

	// These are read after done. failure is why it ended of itself, unclaimed.
	failure error
	result  *evidence.Result
	err     error
}

// seedOf returns what must be known to start a run ahead, or false if it cannot be.
// A Driver's run needs nothing of its Driver until set-up is done.
func seedOf(o Options) (Options, bool) {
	if o.Driver == nil || o.Parent != nil {
		return Options{}, false
	}
	o.Driver, o.Labels, o.Owner, o.Progress, o.Watch, o.Ordered = nil, nil, "", nil, nil, nil
	return o, true
}

// alike reports whether two seeds would give the same run.
func alike(a, b Options) bool {
	// Compiled rules cannot be compared, but they follow from the source and their files.
	one, other := *a.Scenario, *b.Scenario
	sameRules := one.Rules == other.Rules || reflect.DeepEqual(one.Rules.Files(), other.Rules.Files())
	one.Rules, other.Rules, a.Scenario, b.Scenario = nil, nil, &one, &other
	return sameRules && reflect.DeepEqual(a, b)
}

func imagesOf(o Options) map[string]*image.Image {
	all := map[string]*image.Image{}
	for _, m := range o.Scenario.AllMachines() {
		all[m.Template], _ = image.FindNamed(o.Home, m.Template) // a start says what is wrong with one
	}
	return all
}

// hide returns where the run's orders and its folder go. A spare's are out of
// sight, and go with its work folder if it is never claimed.
func (s *supervisor) hide(id string) (orders string, folder evidence.Folder, err error) {
	if s.spare == nil {
		return s.work.Dir, folderOf(s.Home, id), nil
	}
	dir := filepath.Join(s.work.Dir, spareDir)
	return dir, evidence.Folder(filepath.Join(dir, id)), os.Mkdir(dir, 0o700)
}

// awaitClaim returns nil once the run has a request.
func (s *supervisor) awaitClaim() error {
	if s.spare == nil {
		return nil
	}
	if err := s.each((*machine).standBy); err != nil {
		return err
	}
	close(s.spare.ready)
	select {
	case <-s.running.Done():
		return context.Cause(s.running)
	case <-time.After(spareLife):
		return errUnclaimed
	case o := <-s.spare.claims:
		err := s.adopt(o)
		if s.spare.verdict <- err; err != nil {
			return err
		}
		return s.each(func(m *machine) error {
			if m.isPlain() {
				return nil
			}
			return m.tell(m.guest.Envd.Thaw)
		})
	}
}

// isPlain reports whether the machine has nothing in it but what the lab has built.
func (m *machine) isPlain() bool {
	return m.spec.Template == image.Base && len(m.spec.Files)+len(m.spec.Canaries) == 0
}

// standBy runs an empty command in a plain machine, as set-up, so that the client's first
// finds the shell's pages mapped and, under emulation, translated. In any other it
// stops the workload, so that a template's service does not run with nobody to answer for it.
func (m *machine) standBy() error {
	ctx, cancel := within(m.of.running, setupDeadline)
	defer cancel()
	if !m.isPlain() {
		return m.guest.Envd.Stop(ctx)
	}
	if _, err := m.guest.Envd.Exec(ctx, client.Command{Args: []string{"/bin/bash", "-c", ":"}, User: m.spec.User, Dir: Workspace, Phase: event.PhaseSetup}); err != nil {
		return err
	}
	return m.of.syncAll(m)
}

// adopt makes a spare into the run that o asks for.
func (s *supervisor) adopt(o Options) error {
	if !reflect.DeepEqual(imagesOf(o), s.spare.images) {
		return fmt.Errorf("%w, since its template has been built again", errUnclaimed)
	}
	// The host's secrets and mirrors may have changed too. The guest has been told none of them.
	plan, err := egress.ResumedPlan(s.Scenario, s.Home, s.plan.Told())
	if err != nil {
		return fmt.Errorf("%w: %w", errUnclaimed, err)
	}
	// Its nftables rules are read back again as the first phase begins.
	if s.running.Err() != nil {
		return context.Cause(s.running)
	}
	if err := s.reveal(o); err != nil {
		return err
	}
	s.plan, s.Driver, s.Labels, s.Owner, s.Progress, s.Watch = plan, o.Driver, o.Labels, o.Owner, o.Progress, o.Watch
	s.inbox.report(o.Ordered)
	return nil
}

// reveal puts a spare among the runs.
func (s *supervisor) reveal(o Options) error {
	if err := os.Rename(filepath.Join(s.work.Dir, spareDir, ordersFile), filepath.Join(s.work.Dir, ordersFile)); err != nil {
		return err
	}
	folder := folderOf(s.Home, s.folder.ID())
	if err := os.Rename(string(s.folder), string(folder)); err != nil {
		return err
	}
	s.folder = folder
	for _, m := range s.machines {
		m.store = folder.Of(m.spec.Name)
	}
	s.recorder.begin(folder, o)
	return nil
}

// giveUp ends a start that went no further. A spare that has failed, or has a finding,
// then ends as a run with no owner, so that its evidence is kept and its alerts go out.
func (s *supervisor) giveUp(why error) {
	s.stop(why)
	var held, found bool
	s.recorder.with(func(*evidence.Result) {
		held = s.recorder.waiting != nil
		found = held && s.recorder.waiting.found
	})
	if !held {
		return
	}
	why = context.Cause(s.running)
	if !errors.Is(why, errUnclaimed) || found || slices.ContainsFunc(s.machines, (*machine).misbehaved) {
		s.spare.failure = errors.Join(why, s.reveal(Options{Labels: map[string]string{"warm": "unclaimed"}}))
	}
}

// waiting holds a spare's events, since the first has to name an owner who has yet to come.
type waiting struct {
	events []event.Event
	// engine judges them meanwhile. found says that it gave a finding that does more than log.
	engine *classifiers.Engine
	found  bool
}

func (s *supervisor) newWaiting() *waiting {
	if s.spare == nil {
		return nil
	}
	return &waiting{engine: s.Scenario.Rules.NewEngine()}
}

func (r *recorder) hold(e *event.Event) {
	w := r.waiting
	// The halt bounds what more can come.
	if w.events = append(w.events, *e); len(w.events) == maxHeld {
		r.halt(fmt.Errorf("it gave %d events while it was a spare", maxHeld))
	}
	trial := *e
	trial.Seq, trial.Time = uint64(len(w.events)), time.Now().UTC()
	findings, err := w.engine.Judge(&trial)
	if err != nil {
		r.halt(cutShort{err})
	}
	for _, finding := range findings {
		if w.found = w.found || finding.Action != event.ActionLog; finding.Action == event.ActionFreeze {
			r.halt(errFreeze)
		}
	}
}

// begin journals and judges what has been held, and all else as it comes.
func (r *recorder) begin(folder evidence.Folder, o Options) {
	r.mu.Lock()
	defer r.mu.Unlock()
	held := r.waiting.events
	held[0].Run.Labels, held[0].Run.Owner = o.Labels, o.Owner
	r.result.Evidence, r.watch, r.waiting = string(folder), o.Watch, nil
	for i := range held {
		r.judge(&held[i])
	}
}
