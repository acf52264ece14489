package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"strconv"
	"strings"
	"unicode/utf8"

	"amberlab/lab/builder"
	"amberlab/lab/campaign"
	"amberlab/lab/exercise"
	"amberlab/lab/host"
	"amberlab/lab/inquiry"
	"amberlab/lab/run"
	"amberlab/lab/sandbox"
	"amberlab/replay/evidence"
)

// newOrder names the user behind sudo, since root is everyone.
func newOrder(reason string) (run.Order, error) {
	order := run.Order{Operator: strconv.Itoa(os.Getuid()), Reason: strings.TrimSpace(reason)}
	if u, err := user.Current(); err == nil {
		order.Operator = u.Username
	}
	order.Operator = fmt.Sprintf("%.40s", cmp.Or(os.Getenv("SUDO_USER"), order.Operator))
	if len(order.Reason) > run.MaxReason || !utf8.ValidString(order.Reason) {
		return order, badInputf("--reason is not text of up to %d bytes (shorten it)", run.MaxReason)
	}
	return order, nil
}

// freezeHere takes the one run in names, or else all that are live.
func (a *app) freezeHere(ctx context.Context, names []string, reason string) ([]inquiry.Frozen, error) {
	order, err := newOrder(cmp.Or(reason, inquiry.NoReason))
	if err != nil {
		return nil, err
	}
	if err := host.NeedRoot("freezing a run"); err != nil {
		return nil, err
	}
	if len(names) == 0 {
		if err := errors.Join(exercise.HoldAll(a.home), campaign.HoldAll(a.home), builder.HoldAll(a.home), sandbox.HoldAll(a.home, order)); err != nil {
			a.warnAll(err.Error())
		}
	}
	live, err := run.Live(a.home)
	if err != nil {
		return nil, err
	}
	if len(names) == 0 {
		return a.lab().Freeze(ctx, live, order, a.stderr)
	}
	id, err := a.lab().PickLive(live, names[0])
	if err != nil {
		return nil, err
	}
	return a.lab().FreezeOne(ctx, id, order, a.stderr)
}

func (a *app) releaseHere(ctx context.Context, flags runFlags, name, reason string) error {
	order, err := newOrder(reason)
	if err != nil {
		return err
	}
	folder, err := a.homeRun(ctx, name)
	if err != nil {
		return err
	}
	return a.runChild(ctx, flags, &run.Parent{Run: folder, At: evidence.AtFreeze, Release: &order})
}
