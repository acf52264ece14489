package fleet

import (
	"cmp"
	"fmt"
	"time"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"amberlab/lab/campaign"
)

// A change to what a workflow does needs a new name, since live ones are replayed.
const (
	campaignWorkflow = "amberlab-campaign-1"
	laneWorkflow     = "amberlab-lane-1"
	runActivity      = "amberlab-run-1"

	// A campaign gets news, and its lanes the rest.
	newsSignal  = "news"
	drainSignal = "drain"
	spendSignal = "spend"
	spentQuery  = "spent"

	// handedBack is the type of the error with which a worker declines a run.
	handedBack = "handed-back"
)

// Temporal allows a workflow 2,000 pending activities, 10,000 signals and 51,200 events.
const (
	// laneWidth is the most runs at once in one lane.
	laneWidth = 50
	// reportsEach is how many reports of tokens a lane gets for each of its places, at most.
	// What has not been reported is therefore under a twentieth of the cap.
	reportsEach = 20
)

// laneHistory is the length at which a lane lets its runs end, and continues as new.
var laneHistory = 4000

// order is a campaign workflow's input: to make the runs of a plan.
type order struct {
	Plan        planRef
	Runs        int
	Concurrency int
	Lease       time.Duration
	// Tokens is what is left of the cap, or 0 for no cap.
	Tokens uint64
	// Stop has only the counts, and Tally what they stood at.
	Stop  campaign.Stop
	Tally campaign.Tally
}

// stretch is a lane's input: to make the runs of a plan from Next up to End.
type stretch struct {
	order
	Next, End int
	Spent     uint64
}

// task is a run's input.
type task struct {
	Plan  planRef
	Index int
	// Quantum is how many tokens may go unreported, or 0 if none need be.
	Quantum uint64
}

// news is a run's output, and what a campaign is told. It covers all of its attempts.
type news struct {
	Tokens uint64
	Tally  campaign.Tally
	Halt   *campaign.Halt
}

// spend is a live run's tokens so far.
type spend struct {
	Index  int
	Tokens uint64
}

// conduct shares a plan among lanes, and holds them to the stop rules.
func conduct(ctx workflow.Context, o order) (halt *campaign.Halt, err error) {
	lanesCtx, cancel := workflow.WithCancel(ctx)
	var lanes []workflow.ChildWorkflowFuture
	hear := func(n news) {
		o.Tally.Freezes, o.Tally.Errors = o.Tally.Freezes+n.Tally.Freezes, o.Tally.Errors+n.Tally.Errors
		switch next := cmp.Or(n.Halt, o.Stop.Reached(o.Tally)); {
		case next == nil || halt != nil && (freezes(halt) || !freezes(next)):
		case freezes(next):
			halt = next
			cancel()
		default:
			halt = next
			for _, lane := range lanes {
				workflow.Go(ctx, func(ctx workflow.Context) { lane.SignalChildWorkflow(ctx, drainSignal, nil) })
			}
		}
	}
	var spent *campaign.Halt
	selector, inbox := workflow.NewSelector(ctx), workflow.GetSignalChannel(ctx, newsSignal)
	width := min(o.Concurrency, o.Runs)
	count := (width + laneWidth - 1) / laneWidth
	live := count
	for i := range count {
		from, to := width*i/count, width*(i+1)/count
		s := stretch{order: o, Next: o.Runs * from / width, End: o.Runs * to / width}
		if s.Concurrency = to - from; o.Tokens > 0 {
			s.Tokens = max(1, uint64(float64(o.Tokens)*float64(s.End-s.Next)/float64(o.Runs)))
		}
		options := workflow.ChildWorkflowOptions{WorkflowID: laneID(o.Plan.Name, i), WaitForCancellation: true}
		lanes = append(lanes, workflow.ExecuteChildWorkflow(workflow.WithChildOptions(lanesCtx, options), laneWorkflow, s))
		selector.AddFuture(lanes[i], func(f workflow.Future) {
			live--
			var own *campaign.Halt
			if err := f.Get(ctx, &own); err != nil && !temporal.IsCanceledError(err) {
				hear(news{Halt: &campaign.Halt{Cause: campaign.ByLab, Reason: "the workflow " + options.WorkflowID + " failed"}})
			}
			spent = cmp.Or(spent, own)
		})
	}
	selector.AddReceive(inbox, func(c workflow.ReceiveChannel, _ bool) {
		var n news
		c.Receive(ctx, &n)
		hear(n)
	})
	for live > 0 || selector.HasPending() {
		selector.Select(ctx)
	}
	if halt == nil && ctx.Err() != nil {
		halt = &campaign.Halt{Cause: campaign.ByOperator, Reason: "its workflow was cancelled"}
	}
	return cmp.Or(halt, spent), nil
}

func laneID(name string, i int) string { return fmt.Sprintf("%s/lane-%d", WorkflowID(name), i) }

// freezes reports whether a halt is for live runs too.
func freezes(h *campaign.Halt) bool { return h.Cause != campaign.ByLab }

// lane keeps up to Concurrency of its runs scheduled. It returns a halt only if its tokens ran out.
func lane(ctx workflow.Context, s stretch) (*campaign.Halt, error) {
	ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{
		// Three phases of the longest time that a scenario can ask for, and more.
		StartToCloseTimeout: 100 * 24 * time.Hour,
		HeartbeatTimeout:    2 * s.Lease,
		WaitForCancellation: true,
		// The run counts its own retries, since to be handed back is none.
		RetryPolicy: &temporal.RetryPolicy{InitialInterval: time.Second, MaximumInterval: 30 * time.Second},
	})
	live, draining := map[int]uint64{}, false
	spent := func() bool {
		total := s.Spent
		for _, tokens := range live { // a sum does not depend on the order
			total += tokens
		}
		return s.Tokens > 0 && total >= s.Tokens
	}
	if err := workflow.SetQueryHandler(ctx, spentQuery, func() (bool, error) { return spent(), nil }); err != nil {
		return nil, err
	}
	selector := workflow.NewSelector(ctx)
	selector.AddReceive(workflow.GetSignalChannel(ctx, drainSignal), func(c workflow.ReceiveChannel, _ bool) { draining = c.Receive(ctx, nil) })
	selector.AddReceive(workflow.GetSignalChannel(ctx, spendSignal), func(c workflow.ReceiveChannel, _ bool) {
		var report spend
		c.Receive(ctx, &report)
		if tokens, ok := live[report.Index]; ok {
			live[report.Index] = max(tokens, report.Tokens)
		}
	})
	start := func(t task) {
		live[t.Index] = 0
		selector.AddFuture(workflow.ExecuteActivity(ctx, runActivity, t), func(f workflow.Future) {
			var n news
			if err := f.Get(ctx, &n); err != nil && ctx.Err() == nil {
				n.Halt = &campaign.Halt{Cause: campaign.ByLab, Reason: "Temporal gave up on a run"}
			}
			s.Spent += max(n.Tokens, live[t.Index])
			delete(live, t.Index)
			counts := s.Stop.Freezes > 0 && n.Tally.Freezes > 0 || s.Stop.Errors > 0 && n.Tally.Errors > 0
			// Every run of a lane may be refused at once, and the campaign takes only so many signals.
			halts := n.Halt != nil && (!draining || freezes(n.Halt))
			if draining = draining || n.Halt != nil; ctx.Err() == nil && (counts || halts) {
				// The campaign outlives its lanes, so this fails only with them.
				_ = workflow.SignalExternalWorkflow(ctx, WorkflowID(s.Plan.Name), "", newsSignal, n).Get(ctx, nil)
			}
		})
	}
	goesOn := func() bool { return s.Next < s.End && ctx.Err() == nil && !draining && !spent() }
	for {
		if !selector.HasPending() {
			for ; goesOn() && len(live) < s.Concurrency && workflow.GetInfo(ctx).GetCurrentHistoryLength() < laneHistory; s.Next++ {
				start(task{s.Plan, s.Next, min(s.Tokens, max(1, s.Tokens/uint64(reportsEach*s.Concurrency)))})
			}
			if len(live) == 0 {
				break
			}
		}
		selector.Select(ctx)
	}
	if goesOn() {
		return nil, workflow.NewContinueAsNewError(ctx, laneWorkflow, s)
	} else if spent() {
		return &campaign.Halt{Cause: campaign.ByTokens}, nil
	}
	return nil, nil
}
