//go:build linux

package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"amberlab/lab/builder"
	"amberlab/lab/campaign"
	"amberlab/lab/exercise"
	"amberlab/lab/inquiry"
	"amberlab/lab/run"
	"amberlab/lab/sandbox"
	"amberlab/replay/evidence"
)

// order is given in the key's name.
func (c *call) order(reason string) (run.Order, error) {
	order := run.Order{Operator: c.key.Name, Reason: strings.TrimSpace(reason)}
	if len(order.Reason) > run.MaxReason {
		return order, errorf(CodeBadRequest, "the reason is longer than %d bytes (shorten it)", run.MaxReason)
	}
	return order, nil
}

func (c *call) readOrder() (run.Order, error) {
	var asked OrderRequest
	if err := c.decode(&asked); err != nil {
		return run.Order{}, err
	}
	return c.order(cmp.Or(strings.TrimSpace(asked.Reason), inquiry.NoReason))
}

func (c *call) freeze() error {
	order, err := c.readOrder()
	if err != nil {
		return err
	}
	frozen, err := c.lab().FreezeOne(c.ctx, c.run.ID(), order, io.Discard)
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, frozen)
}

func (c *call) freezeAll() error {
	order, err := c.readOrder()
	if err != nil {
		return err
	}
	if err := errors.Join(exercise.HoldAll(c.Home), campaign.HoldAll(c.Home), builder.HoldAll(c.Home), sandbox.HoldAll(c.Home, order)); err != nil {
		c.warn(err.Error())
	}
	c.sandboxes.HeedHold()
	live, err := run.Live(c.Home)
	if err != nil {
		return err
	}
	frozen, err := c.lab().Freeze(c.ctx, live, order, io.Discard)
	if err != nil {
		return fmt.Errorf("%w (every other live run was sent the order)", err)
	}
	return c.reply(http.StatusOK, frozen)
}

func (c *call) cancel() error {
	order, err := c.readOrder()
	if err != nil {
		return err
	}
	if stop, ours := c.stops.Load(c.run.ID()); ours {
		stop.(context.CancelCauseFunc)(run.Interruption(fmt.Errorf("it was cancelled by %s: %s", order.Operator, order.Reason)))
	} else if !c.run.Sealed() && c.Home.Working(c.run.ID()) {
		return errorf(CodeConflict, "run %s is another process's, or is ending already (freeze it, or wait)", c.run.ID())
	}
	c.w.WriteHeader(http.StatusNoContent)
	return nil
}

func (c *call) release() error {
	var asked ReleaseRequest
	if err := c.decode(&asked); err != nil {
		return err
	}
	order, err := c.order(asked.Reason)
	if err = cmp.Or(err, checkLabels(asked.Labels)); err != nil {
		return err
	} else if order.Reason == "" {
		return errorf(CodeBadRequest, "a release needs a reason, for the record (give one)")
	}
	if _, err := c.lab().KeptMachine(c.run, evidence.AtFreeze); err != nil {
		return err
	}
	free, err := c.runs.take()
	if err != nil {
		return err
	}
	return c.launch(run.Options{Labels: asked.Labels, Parent: &run.Parent{Run: c.run, At: evidence.AtFreeze, Release: &order}}, free)
}
