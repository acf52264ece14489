package cli

import (
	"context"
	"errors"
	"fmt"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"amberlab/lab/api"
	"amberlab/lab/inquiry"
	"amberlab/lab/remote"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/scenarios"
)

// slowStart is how long a run may take to get its id before the user is told why.
const slowStart = 5 * time.Second

func (a *app) runThere(ctx context.Context, flags *runFlags, name string) error {
	labels, err := flags.labelMap()
	if err != nil {
		return err
	}
	// Reading it here finds the files that it names, and gives a mistake its usual words.
	s, err := scenarios.Open(name)
	if err == nil {
		_, err = s.WithAgent(flags.agent)
	}
	if err != nil {
		return badInput{err}
	}
	// JSON can hold only UTF-8, and a scenario may be in UTF-16.
	source, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), s.Source)
	if err != nil {
		return badInput{err}
	}
	request := api.RunRequest{Scenario: string(source), File: s.File, Files: s.Named, VMM: flags.vmm, Agent: flags.agent, Model: flags.model, Labels: labels, Observe: flags.observe}
	if builtIn, err := scenarios.Builtin(name); err == nil && slices.Equal(builtIn.Source, s.Source) {
		request.Name, request.Scenario, request.File = name, "", ""
	}
	return a.startThere(ctx, remote.Request{Path: "/runs", Body: request}, flags.detach)
}

// startThere has the server start a run, and follows it as if it were here. The
// end of interrupt asks the server to interrupt the run, and one more signal leaves.
func (a *app) startThere(interrupt context.Context, start remote.Request, detach bool) error {
	surviveClosedPipes()
	ctx, leave := context.WithCancelCause(context.WithoutCancel(interrupt))
	defer leave(nil)
	started := make(chan string, 1)
	defer context.AfterFunc(interrupt, func() { leave(a.interruptThere(ctx, started)) })()

	slow := time.AfterFunc(slowStart, func() { fmt.Fprintln(a.stderr, "Waiting for the server, which may be building a template.") })
	begun, err := ask[evidence.Result](ctx, a, start)
	if slow.Stop(); ctx.Err() != nil {
		return errors.New("the server had not answered, and may yet start the run (see `" + self() + " runs`)")
	} else if err != nil {
		return err
	}
	started <- begun.ID
	if detach && interrupt.Err() == nil {
		if a.json {
			return a.printJSON(begun)
		}
		_, err := fmt.Fprintln(a.stdout, event.Printable(begun.ID))
		return err
	}
	result, err := a.remote.Follow(ctx, begun.ID, func(e *event.Event) {
		if isNews(e) {
			a.tell(e)
		}
	})
	if err != nil {
		// It is no mistake of the user's, whatever the server calls it.
		return fmt.Errorf("follow run %s: %s; the run may still be going (see `%s show %[1]s`, or `%[3]s freeze %[1]s`)", begun.ID, err.Error(), self())
	}
	return a.reportOutcome(result)
}

// interruptThere returns why there is no more to wait for.
func (a *app) interruptThere(ctx context.Context, started <-chan string) error {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	fmt.Fprintln(a.stderr, "Interrupting the run. Press Ctrl-C again to stop waiting for it.")
	select {
	case id := <-started:
		err := a.remote.Call(ctx, remote.Request{Path: remote.RunPath(id, "cancel"), Body: api.OrderRequest{Reason: "the command was interrupted"}}, nil)
		// A refusal for its state means that it has just ended by itself.
		if err != nil && !isBadRemoteInput(err) && ctx.Err() == nil {
			return fmt.Errorf("interrupt it: %w", err)
		}
		<-ctx.Done()
	case <-ctx.Done():
	}
	return errors.New("you stopped waiting")
}

func (a *app) freezeThere(ctx context.Context, names []string, reason string) ([]inquiry.Frozen, error) {
	r := remote.Request{Path: "/freeze", Body: api.OrderRequest{Reason: reason}}
	if len(names) > 0 {
		r.Path = remote.RunPath(names[0], "freeze")
	}
	return ask[[]inquiry.Frozen](ctx, a, r)
}

func (a *app) releaseThere(ctx context.Context, flags runFlags, name, reason string) error {
	labels, err := flags.labelMap()
	if err != nil {
		return err
	}
	return a.startThere(ctx, remote.Request{Path: remote.RunPath(name, "release"), Body: api.ReleaseRequest{Reason: reason, Labels: labels}}, false)
}
