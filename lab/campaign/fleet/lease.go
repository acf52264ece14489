package fleet

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"

	"amberlab/lab/campaign"
)

// beatsPerLease is also how much sooner than a lease a halt arrives.
const beatsPerLease = 5

var errHalted = errors.New("its campaign was halted")

// These begin the reasons for which a lease is lost, as a run's journal then has them.
const (
	unanswered = "its worker had no answer from Temporal"
	takenAway  = "it was taken from its worker by Temporal"
)

// lapsed reports whether a run was frozen only for a lost lease. That says nothing
// of the agent, and Temporal will retry it.
func lapsed(a campaign.Attempt) bool {
	return a.HaltedByCampaign() && (strings.HasPrefix(a.Order.Reason, unanswered) || a.Order.Reason == takenAway)
}

// lease is a worker's right to go on with a run.
//
// The SDK's own heartbeats are throttled and do not say when one was answered, so
// they could not bound the time for which a run goes on unheard.
type lease struct {
	// held ends once Temporal may have given the run to another.
	held context.Context
	// running ends with held, or when the campaign is halted.
	running context.Context
	halt    context.CancelCauseFunc
	release context.CancelCauseFunc
}

// takeLease returns once Temporal has confirmed the activity. The caller releases it.
func takeLease(ctx context.Context, c client.Client) (*lease, error) {
	info, l := activity.GetInfo(ctx), &lease{}
	term := info.HeartbeatTimeout / 2
	l.held, l.release = context.WithCancelCause(context.WithoutCancel(ctx))
	l.running, l.halt = context.WithCancelCause(l.held)
	expiry := time.AfterFunc(term, func() { l.release(fmt.Errorf("%s for %s", unanswered, term)) })
	beat := func() (answered bool) {
		sent := time.Now()
		err := c.RecordActivityHeartbeat(l.held, info.TaskToken)
		_, gone := errors.AsType[*serviceerror.NotFound](err)
		switch {
		case temporal.IsCanceledError(err) && l.held.Err() == nil:
			l.halt(errHalted)
		case gone || errors.Is(err, activity.ErrActivityPaused) || errors.Is(err, activity.ErrActivityReset):
			l.release(errors.New(takenAway))
			return false
		case err != nil:
			return false
		}
		expiry.Reset(term - time.Since(sent))
		return true
	}
	if !beat() {
		expiry.Stop()
		l.release(nil)
		return nil, errors.New("the first heartbeat had no answer")
	}
	go func() {
		defer expiry.Stop()
		for rest(l.held, term/beatsPerLease) == nil {
			beat()
		}
	}()
	return l, nil
}
