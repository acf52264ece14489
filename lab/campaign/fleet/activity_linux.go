package fleet

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"

	"amberlab/lab/campaign"
	"amberlab/replay/evidence"
)

// tokensEvery is how often the store is told of a live run that has only spent more.
const tokensEvery = 30 * time.Second

// take is the activity. All that it returns enters Temporal's history, so no error
// of another's making is passed on.
func (w *Worker) take(ctx context.Context, t task) (n news, err error) {
	l, err := takeLease(ctx, w.Temporal)
	if err != nil {
		return n, w.handBack("had no answer to a heartbeat", nil)
	}
	defer l.release(nil)
	if w.stopping() {
		return n, w.handBack("is stopping", nil)
	}
	p, err := w.plan(l.held, t.Plan)
	if _, refused := errors.AsType[refusal](err); refused {
		w.Log(err.Error())
		return news{Halt: &campaign.Halt{Cause: campaign.ByLab, Reason: refusedBy(w.Host, t.Plan.Hash)}}, nil
	} else if err != nil {
		return n, w.handBack("cannot read the plan from its store", err)
	}
	r := &remoteRun{Worker: w, task: t, plan: p, job: p.job(t.Index), lease: l, lane: activity.GetInfo(ctx).WorkflowExecution.ID}
	return r.pursue()
}

// handBack has Temporal offer the run again, at no cost to its retries.
func (w *Worker) handBack(why string, cause error) error {
	if cause != nil {
		w.Log(fmt.Sprintf("handing a run back: %v", cause))
		why += ", and its log says more"
	}
	return temporal.NewApplicationErrorWithOptions(w.Host+" "+why, handedBack, temporal.ApplicationErrorOptions{
		NextRetryDelay: 2 * time.Second, Category: temporal.ApplicationErrorCategoryBenign,
	})
}

// remoteRun is one turn of the activity.
type remoteRun struct {
	*Worker
	task  task
	plan  *heldPlan
	job   campaign.Job
	lease *lease
	lane  string
	// earlier are the job's other attempts, and object is this one's key in the store.
	earlier []stored
	object  string
	spent   atomic.Bool
}

func (r *remoteRun) pursue() (news, error) {
	prefix := attemptsKey(r.plan.Name, r.plan.ID) + r.job.Key() + "/"
	known := attempts{bucket: r.Bucket, prefix: prefix}
	if _, err := known.refresh(r.lease.held); err != nil {
		return news{}, r.handBack("cannot read its store", err)
	}
	r.earlier = known.settled(true)
	r.object = fmt.Sprintf("%s%06d-%s.json", prefix, len(r.earlier)+1, strings.ToLower(rand.Text()[:6]))
	if n, done := r.sumUp(); done || r.plan.going.Err() != nil || r.lease.running.Err() != nil {
		return n, nil
	}
	// It may have waited in the queue while the tokens ran out.
	if r.task.Quantum > 0 {
		if spent, err := r.askLane(r.lease.running); err != nil {
			return news{}, r.handBack("could not ask whether tokens are left", err)
		} else if spent {
			n, _ := r.sumUp()
			return n, nil
		}
	}
	free, err := r.room.take(r.job.Scenario)
	if err != nil {
		return news{}, r.handBack(err.Error(), nil)
	}
	defer free()
	cell := *r.job.Cell
	if cell.Scenario, err = r.withImages(r.lease.running, r.plan.plan, cell.Scenario); err != nil {
		return news{}, r.handBack("cannot fetch a template", err)
	}
	r.job.Cell = &cell
	a, err := r.attempt()
	free()
	switch {
	case a.Run != "":
		r.Log(campaign.Describe(r.job, a))
		// The result goes first, so that a run which has one is not made again.
		recorded := r.insist(a)
		if r.outbox.send(r.lease.held, a.Run, recorded); !recorded {
			return news{}, r.handBack("could not store a result", nil)
		}
	case campaign.IsRefusal(err):
		r.Log(err.Error())
		a.Status = campaign.Interrupted
		_ = r.write(r.lease.held, a) // the log has it too
		return news{Halt: &campaign.Halt{Cause: campaign.ByLab, Reason: refusedBy(r.Host, r.task.Plan.Hash)}}, nil
	case err != nil:
		return news{}, r.handBack("could not start it", err)
	}
	r.earlier = append(r.earlier, r.stored(a, r.task.Plan.Hash))
	if n, done := r.sumUp(); done || r.spent.Load() || r.plan.going.Err() != nil || errors.Is(context.Cause(r.lease.running), errHalted) {
		return n, nil
	} else if a.Status != campaign.Failed {
		return news{}, r.handBack("is stopping", nil)
	}
	return news{}, temporal.NewApplicationErrorWithOptions("the lab failed run "+a.Run, "lab-error", temporal.ApplicationErrorOptions{Category: temporal.ApplicationErrorCategoryBenign})
}

// sumUp says whether the job needs no further attempt. The workflow began with what other plans' attempts came to.
func (r *remoteRun) sumUp() (n news, done bool) {
	var history campaign.History
	for _, s := range r.earlier {
		if history = append(history, s.Attempt); s.Plan == r.task.Plan.Hash {
			n.Tokens, n.Halt = n.Tokens+s.Tokens, cmp.Or(n.Halt, r.plan.Settings.Stop.Fired(s.Attempt))
			n.Tally.Count(s.Attempt)
		}
	}
	return n, n.Halt != nil || history.Status(r.plan.Sitting, r.plan.Settings.Retries) != campaign.Pending
}

func (w *Worker) stored(a campaign.Attempt, plan string) stored {
	if a.Host, a.Evidence = w.Host, ""; a.Run != "" {
		a.Evidence = w.Bucket.RunURL(a.Run)
	}
	return stored{Attempt: a, Plan: plan}
}

func (r *remoteRun) write(ctx context.Context, a campaign.Attempt) error {
	return r.Bucket.WriteJSON(ctx, r.object, r.stored(a, r.task.Plan.Hash))
}

// attempt makes the run, and keeps the store and the workflows told meanwhile.
func (r *remoteRun) attempt() (campaign.Attempt, error) {
	freeze, order := context.WithCancelCause(r.lease.running)
	defer order(nil)
	for _, other := range []context.Context{r.plan.going, r.allowed} {
		defer context.AfterFunc(other, func() { order(context.Cause(other)) })()
	}
	blame := func(a campaign.Attempt) campaign.Attempt {
		if lapsed(a) {
			a.Status = campaign.Failed
		}
		return a
	}
	var latest atomic.Pointer[campaign.Attempt]
	// Each has its own goroutine, so that a slow store cannot hold up the cap.
	forStore, forLane := make(chan struct{}, 1), make(chan struct{}, 1)
	var tellers sync.WaitGroup
	tellers.Go(func() {
		r.tellStore(context.WithoutCancel(r.life), forStore, func() campaign.Attempt { return blame(*latest.Load()) })
	})
	tellers.Go(func() { r.tellLane(r.lease.held, forLane, &latest) })
	watch := func(a campaign.Attempt) {
		latest.Store(&a)
		r.stopIfFired(a)
		for _, wake := range []chan struct{}{forStore, forLane} {
			select {
			case wake <- struct{}{}:
			default:
			}
		}
	}
	a, err := r.Runner(r.life, campaign.Try{
		Home: r.Home, Record: r.plan.Record, Settings: r.plan.Settings, Job: r.job, Progress: r.Progress, Freeze: freeze, Watch: watch, Spent: r.spent.Load,
	})
	r.stopIfFired(a)
	// A write in flight is waited for, or it could land on top of the result.
	close(forStore)
	close(forLane)
	tellers.Wait()
	return blame(a), err
}

func (r *remoteRun) stopIfFired(a campaign.Attempt) {
	halt := r.plan.Settings.Stop.Fired(a)
	if halt == nil {
		return
	}
	r.plan.stop(errors.New(halt.Reason))
	r.plan.told.Do(func() {
		go func() {
			// If this fails, the run's output says the same.
			_ = r.Temporal.SignalWorkflow(r.lease.held, WorkflowID(r.plan.Name), "", newsSignal, news{Halt: halt})
		}()
	})
}

// tellStore writes a freeze as soon as it is found, so that no retry follows it
// even if this host dies before the seal.
func (r *remoteRun) tellStore(ctx context.Context, wake <-chan struct{}, latest func() campaign.Attempt) {
	var told campaign.Attempt
	var when time.Time
	began := false
	for range wake {
		a := latest()
		if !began {
			began = true
			if r.outbox.add(a.Run, letter{campaign.Format, r.object, r.task.Plan.Hash, r.plan.Record, r.plan.Settings.Stop}); r.Began != nil {
				go r.Began()
			}
		}
		if a.Status == told.Status && len(a.Rules) == len(told.Rules) && time.Since(when) < tokensEvery {
			continue
		}
		a.Outcome = evidence.OutcomeRunning
		if err := r.write(ctx, a); err != nil {
			r.Log("warning: " + err.Error())
		} else {
			told, when = a, time.Now()
		}
	}
}

// tellLane reports tokens, and learns whether any are left.
func (r *remoteRun) tellLane(ctx context.Context, wake <-chan struct{}, latest *atomic.Pointer[campaign.Attempt]) {
	before, _ := r.sumUp()
	var told uint64
	for range wake {
		tokens := latest.Load().Tokens
		if r.task.Quantum == 0 || tokens-told < r.task.Quantum || r.spent.Load() {
			continue
		}
		var spent bool
		err := r.Temporal.SignalWorkflow(ctx, r.lane, "", spendSignal, spend{r.task.Index, before.Tokens + tokens})
		if err == nil {
			told = tokens
			spent, err = r.askLane(ctx)
		}
		if r.spent.Store(spent); err != nil {
			r.Log("warning: report a run's tokens: " + err.Error())
		}
	}
}

func (r *remoteRun) askLane(ctx context.Context) (spent bool, err error) {
	answer, err := r.Temporal.QueryWorkflow(ctx, r.lane, "", spentQuery)
	if err == nil {
		err = answer.Get(&spent)
	}
	return spent, err
}

// insist writes until it succeeds, or has failed with the lease lost or the worker stopping.
func (r *remoteRun) insist(a campaign.Attempt) bool {
	for {
		err := r.write(context.WithoutCancel(r.life), a)
		if err == nil {
			return true
		}
		if r.Log("warning: " + err.Error()); r.stopping() || rest(r.lease.held, 5*time.Second) != nil {
			return false
		}
	}
}
