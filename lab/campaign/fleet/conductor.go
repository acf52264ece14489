//go:build linux

package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/temporal"

	"amberlab/lab/campaign"
	"amberlab/lab/campaign/store"
	"amberlab/lab/home"
	"amberlab/replay/evidence"
	"amberlab/scenarios"
)

const (
	recordMemo = "record"
	// defaultConcurrency is for a file that sets none. Workers' own room still bounds it.
	defaultConcurrency = laneWidth
	firecracker, qemu  = "firecracker", "qemu"
)

// ErrNotRunning says that no workflow has the campaign.
var ErrNotRunning = errors.New("it is not running")

// Conductor starts a campaign on a fleet, and follows it. The campaign does not depend on it.
type Conductor struct {
	Temporal client.Client
	Bucket   *store.Bucket
	// Home is only read, for the templates that the scenarios name.
	Home    home.Home
	File    *campaign.File
	Opening campaign.Opening
	Display campaign.Display
	Lease   time.Duration
	// OnlyFollow starts nothing, though the workflow has ended before Run looks.
	OnlyFollow bool

	record   campaign.Record
	attempts attempts
	said     map[string]bool
}

// Run makes the runs that are left, or follows the workflow that is making them.
// It returns why they ended early, or nil. Cancelling ctx only stops following.
func (c *Conductor) Run(ctx context.Context) (*campaign.State, *campaign.Halt, error) {
	live, err := c.open(ctx)
	if err != nil {
		return nil, nil, err
	}
	state := c.attempts.state(c.record, live == nil)
	c.Display.Begin(c.record, state.Progress(c.File))
	// Tokens that one lane has left over are shared out again, and so are runs that
	// were added to the file while a workflow had it.
	for before := -1; ; live = nil {
		if live == nil {
			tally, halt := state.Check(c.File.Stop)
			left := state.Left(c.File)
			switch {
			case halt != nil || len(left) == 0:
				return state, halt, nil
			case c.File.Tokens > 0 && state.Tokens() >= c.File.Tokens:
				return state, campaign.OutOfTokens(c.File.Tokens), nil
			case c.OnlyFollow:
				return state, &campaign.Halt{Cause: campaign.ByOperator, Reason: "an operator ordered it"}, nil
			case before == len(c.attempts.known):
				return state, &campaign.Halt{Cause: campaign.ByLab, Reason: "its workflow ended, and the store has no new attempt"}, nil
			}
			before = len(c.attempts.known)
			if live, err = c.start(ctx, state, left, tally); err != nil {
				return nil, nil, err
			}
		}
		halt, err := c.follow(ctx, live)
		if ctx.Err() != nil {
			return c.attempts.state(c.record, false), &campaign.Halt{Cause: campaign.Unfollowed, Reason: "it goes on without this command"}, nil
		} else if err != nil {
			return nil, nil, err
		}
		if state = c.attempts.state(c.record, true); halt != nil && halt.Cause != campaign.ByTokens {
			return state, c.explain(halt), nil
		}
	}
}

// Halt has a campaign's live runs frozen, and no more started.
func Halt(ctx context.Context, c client.Client, name, operator string) error {
	halt := &campaign.Halt{Cause: campaign.ByOperator, Reason: operator + " ordered it"}
	err := c.SignalWorkflow(ctx, WorkflowID(name), "", newsSignal, news{Halt: halt})
	if _, gone := errors.AsType[*serviceerror.NotFound](err); gone {
		err = ErrNotRunning
	}
	if err != nil {
		return fmt.Errorf("halt the campaign %s: %w", name, err)
	}
	return nil
}

func describe(ctx context.Context, c client.Client, id string) (*workflowservice.DescribeWorkflowExecutionResponse, error) {
	about, err := c.DescribeWorkflow(ctx, id, "")
	if err != nil {
		return nil, err
	}
	return about.RawResponse, nil
}

// open reads the campaign's state, and returns its workflow if that is live.
func (c *Conductor) open(ctx context.Context) (live client.WorkflowRun, err error) {
	name := c.File.Name
	about, err := describe(ctx, c.Temporal, WorkflowID(name))
	if _, none := errors.AsType[*serviceerror.NotFound](err); err != nil && !none {
		return nil, fmt.Errorf("ask Temporal about the campaign %s: %w", name, err)
	}
	if info := about.GetWorkflowExecutionInfo(); info.GetStatus() == enums.WORKFLOW_EXECUTION_STATUS_RUNNING || c.OnlyFollow {
		if c.Opening != (campaign.Opening{}) {
			return nil, fmt.Errorf("open the campaign %s: %w", name, campaign.ErrBusy)
		}
		live = c.Temporal.GetWorkflow(ctx, WorkflowID(name), info.GetExecution().GetRunId())
		err = converter.GetDefaultDataConverter().FromPayload(info.GetMemo().GetFields()[recordMemo], &c.record)
	} else {
		last := new(campaign.Record)
		if err = c.Bucket.ReadJSON(ctx, recordKey(name), last); errors.Is(err, fs.ErrNotExist) {
			last, err = nil, nil
		}
		c.record = c.Opening.Open(name, last)
	}
	if c.record.Name = name; err == nil {
		err = c.Bucket.WriteJSON(ctx, recordKey(name), c.record)
	}
	if c.attempts = (attempts{bucket: c.Bucket, prefix: attemptsKey(name, c.record.ID)}); err == nil {
		_, err = c.attempts.refresh(ctx)
	}
	return live, err
}

func (c *Conductor) start(ctx context.Context, state *campaign.State, left []campaign.Job, tally campaign.Tally) (client.WorkflowRun, error) {
	f, p := c.File, newPlan(c.record, c.File, left)
	var err error
	if p.Settings.VMM, err = c.chooseVMM(ctx, state); err != nil {
		return nil, err
	}
	o := order{
		Runs: len(left), Concurrency: cmp.Or(f.Concurrency, defaultConcurrency), Lease: cmp.Or(c.Lease, DefaultLease),
		Stop: campaign.Stop{Freezes: f.Stop.Freezes, Errors: f.Stop.Errors}, Tally: tally,
	}
	if f.Tokens > 0 {
		o.Tokens = f.Tokens - state.Tokens()
	}
	if err := c.sendImages(ctx, p); err != nil {
		return nil, err
	}
	if o.Plan, err = p.send(ctx, c.Bucket); err != nil {
		return nil, err
	}
	live, err := c.Temporal.ExecuteWorkflow(ctx, client.StartWorkflowOptions{
		ID: WorkflowID(f.Name), TaskQueue: Queue(p.Settings.VMM), Memo: map[string]any{recordMemo: c.record}, WorkflowExecutionErrorWhenAlreadyStarted: true,
	}, campaignWorkflow, o)
	if _, taken := errors.AsType[*serviceerror.WorkflowExecutionAlreadyStarted](err); taken {
		_, _ = c.open(ctx) // which puts back the record of the one that won
		err = campaign.ErrBusy
	}
	if err != nil {
		return nil, fmt.Errorf("start the campaign %s: %w", f.Name, err)
	}
	return live, nil
}

// chooseVMM waits for a worker. One VMM makes all of the runs, so that they can be compared.
func (c *Conductor) chooseVMM(ctx context.Context, state *campaign.State) (string, error) {
	choices := []string{firecracker, qemu}
	risky := slices.IndexFunc(c.File.Cells, func(cell *campaign.Cell) bool { return cell.Scenario.Risk == scenarios.RiskHigh })
	switch {
	case risky >= 0 && c.File.VMM == qemu:
		return "", Mistake{c.File.Cells[risky].Scenario.Errorf("risk", "a high-risk scenario runs only on jailed Firecracker, and the campaign asks for QEMU (leave out vmm)")}
	case risky >= 0:
		choices = choices[:1]
	case c.File.VMM != "":
		choices = []string{c.File.VMM}
	}
	if used := state.VMM(); slices.Contains(choices, used) {
		choices = []string{used}
	} else if err := state.CheckVMM(choices[0]); err != nil {
		return "", Mistake{err}
	}
	for {
		for _, vmm := range choices {
			queue, err := c.Temporal.DescribeTaskQueue(ctx, Queue(vmm), enums.TASK_QUEUE_TYPE_WORKFLOW)
			if err != nil {
				return "", fmt.Errorf("ask Temporal for its workers: %w", err)
			} else if len(queue.GetPollers()) > 0 {
				c.sayOnce("the runs go to the workers that have " + vmm)
				return vmm, nil
			}
		}
		c.sayOnce(fmt.Sprintf("waiting for a worker that has %s (start `amberlab worker` on one)", english.WordSeries(choices, "or")))
		if err := rest(ctx, time.Second); err != nil {
			return "", err
		}
	}
}

// Mistake marks a campaign that no fleet could run.
type Mistake struct{ error }

// follow shows a workflow's progress until it ends. It outwaits an outage of either service.
func (c *Conductor) follow(ctx context.Context, live client.WorkflowRun) (halt *campaign.Halt, err error) {
	ended := make(chan *campaign.Halt, 1)
	go func() {
		for {
			var halt *campaign.Halt
			err := live.Get(ctx, &halt)
			_, gone := errors.AsType[*serviceerror.NotFound](err)
			if _, closed := errors.AsType[*temporal.WorkflowExecutionError](err); closed || gone {
				halt, err = &campaign.Halt{Cause: campaign.ByLab, Reason: err.Error()}, nil
			}
			if err == nil || rest(ctx, time.Second) != nil {
				ended <- halt
				return
			}
		}
	}()
	for {
		began := time.Now()
		if err := c.show(ctx); err != nil && ctx.Err() == nil {
			c.sayOnce("warning: " + err.Error())
		}
		// A long list is asked for less often.
		select {
		case halt := <-ended:
			return halt, c.show(ctx)
		case <-time.After(max(time.Second, 10*time.Since(began))):
			c.sayWhyRunsWait(ctx)
		}
	}
}

func (c *Conductor) show(ctx context.Context) error {
	changed, err := c.attempts.refresh(ctx)
	if len(changed) == 0 {
		return err
	}
	c.Display.Progress(c.attempts.state(c.record, false).Progress(c.File))
	jobs := map[string]campaign.Job{}
	for _, job := range c.File.Jobs() {
		jobs[job.Key()] = job
	}
	for _, s := range changed {
		if job, planned := jobs[s.Key]; planned && s.Outcome != evidence.OutcomeRunning {
			c.Display.Ended(job, s.Attempt)
		}
	}
	return nil
}

// sayWhyRunsWait takes the first lane for all.
func (c *Conductor) sayWhyRunsWait(ctx context.Context) {
	about, _ := describe(ctx, c.Temporal, laneID(c.File.Name, 0)) // it may not have begun
	for _, activity := range about.GetPendingActivities() {
		if failure := activity.GetLastFailure(); failure.GetApplicationFailureInfo().GetType() == handedBack {
			c.sayOnce("a run was handed back: " + failure.GetMessage())
		}
	}
}

// explain adds what a worker would not tell Temporal.
func (c *Conductor) explain(halt *campaign.Halt) *campaign.Halt {
	for _, s := range slices.Backward(c.attempts.settled(true)) {
		if s.Run == "" && s.Plan != "" && halt.Reason == refusedBy(s.Host, s.Plan) {
			return &campaign.Halt{Cause: halt.Cause, Reason: s.Host + " cannot make a run: " + s.Message}
		}
	}
	return halt
}

func refusedBy(host, plan string) string {
	return fmt.Sprintf("%s refused the plan %.12s, and its log says why", host, plan)
}

func (c *Conductor) sayOnce(text string) {
	if c.said == nil {
		c.said = map[string]bool{}
	}
	if !c.said[text] {
		c.said[text] = true
		c.Display.Note(text)
	}
}

func rest(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}
