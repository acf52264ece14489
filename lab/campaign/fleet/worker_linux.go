package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"
	"golang.org/x/sync/singleflight"

	"amberlab/lab/campaign"
	"amberlab/lab/campaign/store"
	"amberlab/lab/home"
	"amberlab/lab/run"
)

const (
	// stopPatience is enough to save a frozen machine.
	stopPatience = 20 * time.Minute
	// keptPlans is how many campaigns a worker can take turns at without reading their plans again.
	keptPlans = 8
)

// ErrHeld says that a worker stopped because an operator froze all of its host's runs.
var ErrHeld = errors.New("an operator froze all of its host's runs")

var errStopped = errors.New("its worker was stopped")

// Worker makes the runs that Temporal gives it. A home has one at a time.
type Worker struct {
	Temporal client.Client
	Bucket   *store.Bucket
	Home     home.Home
	// Host names it in results.
	Host, VMM string
	// Slots and Memory bound its runs.
	Slots  int
	Memory int64
	Runner campaign.Runner
	// Log gets its news, a line at a time, with no guest text escaped.
	Log func(line string)
	// Progress and Began are as in campaign.Local.
	Progress io.Writer
	Began    func()

	// life ends when it is to stop, and allowed when its runs are to be frozen.
	life, allowed context.Context
	held          func() bool
	room          room
	outbox        *outbox
	fetching      singleflight.Group

	mu    sync.Mutex
	plans []*heldPlan
}

// heldPlan is a plan as one worker has it.
type heldPlan struct {
	*plan
	ref planRef
	// going ends when a stop rule has fired here, which does not wait for Temporal.
	going context.Context
	stop  context.CancelCauseFunc
	told  sync.Once
}

// Run works until ctx ends, and then interrupts its runs, which others take up.
func (w *Worker) Run(ctx context.Context) (err error) {
	if w.held, err = campaign.WatchHold(w.Home); err != nil {
		return err
	}
	if w.outbox, err = openOutbox(w); err != nil {
		return err
	}
	defer w.outbox.lock.Close()
	life, end := context.WithCancelCause(context.Background())
	defer end(nil)
	allowed, freeze := context.WithCancelCause(context.Background())
	defer freeze(nil)
	w.life, w.allowed, w.room.total = life, allowed, w.Memory

	failed := make(chan error, 1)
	polling := worker.New(w.Temporal, Queue(w.VMM), worker.Options{
		MaxConcurrentActivityExecutionSize: w.Slots, WorkerStopTimeout: stopPatience, Identity: w.Host,
		// Any worker should get a run, and not first the one that has its lane.
		DisableEagerActivities: true,
		// A busy host can stall a workflow for longer than the usual second.
		DeadlockDetectionTimeout: 8 * time.Second,
		OnFatalError:             func(err error) { failed <- err },
	})
	polling.RegisterWorkflowWithOptions(conduct, workflow.RegisterOptions{Name: campaignWorkflow})
	polling.RegisterWorkflowWithOptions(lane, workflow.RegisterOptions{Name: laneWorkflow})
	polling.RegisterActivityWithOptions(w.take, activity.RegisterOptions{Name: runActivity})
	if err := polling.Start(); err != nil {
		return fmt.Errorf("poll Temporal: %w", err)
	}
	var sweeper sync.WaitGroup
	sweeping, stopSweeping := context.WithCancel(ctx)
	sweeper.Go(func() { w.outbox.keepSweeping(sweeping) })
	for err == nil && ctx.Err() == nil {
		select {
		case err = <-failed:
		case <-ctx.Done():
		case <-time.After(200 * time.Millisecond):
			if w.held() {
				err = ErrHeld
			}
		}
	}
	if err != nil {
		freeze(err)
	} else {
		end(run.Interruption(errStopped))
	}
	stopSweeping()
	polling.Stop()
	sweeper.Wait()
	return err
}

func (w *Worker) stopping() bool { return cmp.Or(w.life.Err(), w.allowed.Err()) != nil || w.held() }

func (w *Worker) plan(ctx context.Context, ref planRef) (*heldPlan, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, p := range w.plans {
		if p.ref == ref {
			return p, nil
		}
	}
	fetched, err := fetchPlan(ctx, w.Bucket, w.Home, ref)
	if err != nil {
		return nil, err
	}
	p := &heldPlan{plan: fetched, ref: ref}
	p.going, p.stop = context.WithCancelCause(context.Background())
	w.plans = append(w.plans[max(0, len(w.plans)+1-keptPlans):], p)
	return p, nil
}
