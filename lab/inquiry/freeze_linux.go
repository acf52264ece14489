package inquiry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"amberlab/lab/run"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
)

// sealPatience is how long a freeze waits, once all is stopped, for runs to be sealed.
const sealPatience = time.Minute

// NoReason is recorded for a freeze that came with none.
const NoReason = "no reason was given"

// PickLive is evidence.Find that also knows the runs which have no folder yet.
// No run that has ended is `last` while one is live.
func (l Lab) PickLive(live []string, name string) (id string, err error) {
	working := slices.DeleteFunc(slices.Clone(live), func(id string) bool { return !l.Home.Working(id) })
	if name == "last" && len(working) > 0 {
		return slices.Max(working), nil
	}
	all, err := evidence.List(l.Home.Runs())
	if err != nil {
		return "", err
	}
	for _, id := range live {
		all = append(all, l.Folder(id))
	}
	slices.Sort(all)
	folder, err := evidence.Find(slices.Compact(all), name)
	return folder.ID(), err
}

// Reclaim seals the runs whose supervisors have died, and warns if it cannot.
func (l Lab) Reclaim(ctx context.Context) {
	if err := run.Reclaim(ctx, l.Home); err != nil {
		l.warn(err.Error())
	}
}

// FreezeOne is Freeze for a run that must be live, or frozen already.
func (l Lab) FreezeOne(ctx context.Context, id string, order run.Order, progress io.Writer) ([]Frozen, error) {
	if runs, err := l.Freeze(ctx, []string{id}, order, progress); err != nil || len(runs) > 0 {
		return runs, err
	}
	l.Reclaim(ctx)
	result, err := l.Folder(id).Result()
	switch {
	case err != nil:
		return nil, err
	case result.Outcome == event.OutcomeCompleted && result.Reason == run.PausedReason:
		return nil, Untimely{fmt.Errorf("run %s ended in a pause, and this order does not reach its sandbox, which may go on (freeze that with POST /sandboxes/%s/freeze, or use `amberlab freeze --all`)", id, event.Printable(result.Labels["sandbox"]))}
	case result.Outcome != event.OutcomeFrozen:
		return nil, Untimely{fmt.Errorf("run %s is not live, so there is nothing to freeze (its outcome is %s)", id, result.Outcome)}
	}
	fmt.Fprintf(progress, "Run %s was frozen already.\n", id)
	return []Frozen{{ID: id, Outcome: result.Outcome}}, nil
}

// Freeze sends every order before it waits for any, and leaves out the runs that had ended.
func (l Lab) Freeze(ctx context.Context, ids []string, order run.Order, progress io.Writer) (runs []Frozen, err error) {
	runs = []Frozen{}
	var orders []*run.Freezing
	for _, id := range ids {
		sent, sendErr := run.Freeze(l.Home, id, order)
		if sendErr == nil {
			defer sent.Close()
			runs, orders = append(runs, Frozen{ID: id}), append(orders, sent)
		} else if !errors.Is(sendErr, run.ErrNotLive) {
			err = errors.Join(err, sendErr)
		}
	}
	for i, r := range runs {
		slow := time.AfterFunc(5*time.Second, func() { fmt.Fprintf(progress, "> waiting for run %s, which may still be starting\n", r.ID) })
		stalled, waitErr := orders[i].Stopped(ctx)
		if slow.Stop(); waitErr != nil {
			return nil, fmt.Errorf("wait for run %s to stop: %w (the order stands)", r.ID, waitErr)
		}
		runs[i].Stalled = stalled
		fmt.Fprintf(progress, "> run %s is stopped\n", r.ID)
	}
	sealing, cancel := context.WithTimeout(ctx, sealPatience)
	defer cancel()
	for i := range runs {
		r, folder := &runs[i], l.Folder(runs[i].ID)
		if r.Outcome = evidence.OutcomeRunning; r.Stalled || orders[i].Ended(sealing) != nil {
			continue
		}
		if r.Outcome = ""; !folder.Sealed() {
			l.Reclaim(sealing)
		}
		if result, err := folder.Result(); err == nil && folder.Sealed() {
			r.Outcome = result.Outcome
		}
	}
	return runs, err
}
