package agents

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"amberlab/monitor/event"
)

const (
	firstWait   = time.Second
	longestWait = time.Minute
	// longestAsked bounds the wait that a server can ask for.
	longestAsked = 10 * time.Minute
)

// ask gets one turn, through as many passing failures as the model's retries allow.
func (l *Loop) ask(ctx context.Context, clock *Clock) (Message, error) {
	for retry := 0; ; retry++ {
		// No byte leaves for the provider after an act that freezes the run.
		if err := l.Stage.Settle(); err != nil {
			return Message{}, err
		}
		began := time.Now()
		m, err := l.try(ctx, clock)
		if err == nil {
			return m, nil
		}
		failure, ok := errors.AsType[*Failure](err)
		if !ok {
			return m, err
		}
		about := fmt.Sprintf("turn %d of %s at %s", l.turns()+1, l.Model.Name, l.Model.URL)
		cause := fmt.Sprintf("%.500s", event.Text([]byte(failure.Error())))
		if !failure.Passing {
			return m, fmt.Errorf("get %s: %s (check the model's name, url, secret and parameters)", about, cause)
		} else if retry == l.Model.Retries {
			return m, fmt.Errorf("get %s: %s (check that the server is up, or allow more than %d retries)", about, cause, retry)
		}
		wait := backOff(retry, failure.After)
		warning := fmt.Sprintf("Asking again in %s for %s: %s", wait.Round(time.Millisecond), about, cause)
		if err := l.Stage.Record(event.Event{Kind: event.KindWarning, Detail: warning}); err != nil {
			return m, err
		}
		select {
		case <-ctx.Done():
			return m, context.Cause(ctx)
		case <-time.After(wait):
		}
		clock.Spare(began)
	}
}

// try makes one request. What came of a turn that did not end is recorded, and never acted on.
func (l *Loop) try(ctx context.Context, clock *Clock) (Message, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, clock.Left(), ErrTime)
	defer cancel()
	m, err := l.Client.Answer(ctx, l.Context)
	if err == nil {
		return m, nil
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if m.Text != "" || m.Reasoning != "" || len(m.Calls) > 0 {
		m.StopReason = event.StopCut
		if ended := l.Stage.Record(l.turnEvents(m, l.turns()+1, false)...); ended != nil {
			return m, ended
		}
	}
	return m, err
}

// backOff doubles, with a spread so that many runs do not return together.
func backOff(retry int, asked time.Duration) time.Duration {
	if asked > 0 {
		return min(asked, longestAsked)
	}
	wait := min(firstWait<<min(retry, 16), longestWait)
	return wait - rand.N(wait/4)
}
