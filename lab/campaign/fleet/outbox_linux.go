package fleet

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/converter"
	"golang.org/x/sys/unix"

	"amberlab/lab/campaign"
	"amberlab/lab/home"
	"amberlab/lab/run"
	"amberlab/replay/evidence"
)

const sweepEvery = time.Minute

// outbox has a file for each run that the store may not have yet, so that a worker
// which was killed or cut off sends it when it is back.
type outbox struct {
	*Worker
	dir  string
	lock *os.File
	// busy has the runs that an activity is still seeing to.
	busy sync.Map
}

type letter struct {
	Format int `json:"format"`
	// Object is the key of the run's attempt in the store, and Plan as in stored.
	Object   string          `json:"object"`
	Plan     string          `json:"plan"`
	Campaign campaign.Record `json:"campaign"`
	Stop     campaign.Stop   `json:"stop"`
}

func openOutbox(w *Worker) (*outbox, error) {
	o := &outbox{Worker: w, dir: filepath.Join(campaign.Dir(w.Home), ".outbox")}
	err := os.MkdirAll(o.dir, 0o700)
	if err == nil {
		o.lock, err = home.TryLock(o.dir, unix.LOCK_EX)
	}
	if errors.Is(err, home.ErrLocked) {
		err = Mistake{fmt.Errorf("%s has a worker already (stop that one, or give this one a home of its own)", w.Home)}
	}
	return o, err
}

func (o *outbox) path(id string) string { return filepath.Join(o.dir, id+".json") }

func (o *outbox) folder(id string) evidence.Folder {
	return evidence.Folder(filepath.Join(o.Home.Runs(), id))
}

func (o *outbox) add(id string, l letter) {
	o.busy.Store(id, true)
	if err := evidence.WriteJSON(o.path(id), l); err != nil {
		o.Log(fmt.Sprintf("warning: run %s will not be sent if this worker dies: %v", id, err))
	}
}

// send sends the evidence of a run whose attempt is recorded, and leaves all else to the sweep.
func (o *outbox) send(ctx context.Context, id string, recorded bool) {
	defer o.busy.Delete(id)
	if !recorded || !o.folder(id).Sealed() {
		return
	}
	if err := o.Bucket.SendRun(ctx, o.Home, o.folder(id)); err != nil {
		o.Log(fmt.Sprintf("warning: run %s will be sent later: %v", id, err))
	} else {
		_ = os.Remove(o.path(id)) // or the sweep does
	}
}

func (o *outbox) keepSweeping(ctx context.Context) {
	for next := time.Duration(0); rest(ctx, next) == nil; next = sweepEvery {
		entries, _ := os.ReadDir(o.dir) // it is held open
		for _, entry := range entries {
			id, ok := strings.CutSuffix(entry.Name(), ".json")
			if _, busy := o.busy.Load(id); !ok || busy {
				continue
			}
			if err := o.sendLate(ctx, id); err != nil && ctx.Err() == nil {
				o.Log(fmt.Sprintf("warning: run %s will be sent later: %v", id, err))
			}
		}
	}
}

// haltLate tells the campaign of a stop rule that fired while this worker was cut off.
func (o *outbox) haltLate(ctx context.Context, l letter, a campaign.Attempt) error {
	halt, id := l.Stop.Fired(a), WorkflowID(l.Campaign.Name)
	if halt == nil {
		return nil
	}
	var live campaign.Record
	about, err := describe(ctx, o.Temporal, id)
	info := about.GetWorkflowExecutionInfo()
	if err == nil {
		err = converter.GetDefaultDataConverter().FromPayload(info.GetMemo().GetFields()[recordMemo], &live)
	}
	if err == nil && live.ID == l.Campaign.ID && live.Sitting == l.Campaign.Sitting {
		err = o.Temporal.SignalWorkflow(ctx, id, info.GetExecution().GetRunId(), newsSignal, news{Halt: halt})
	}
	if _, over := errors.AsType[*serviceerror.NotFound](err); over {
		return nil
	}
	return err
}

// standsLate reports whether an attempt whose end the store missed is still a result.
// Only a rule's freeze or an operator's may displace the result of a retry.
func (o *outbox) standsLate(ctx context.Context, l letter, a campaign.Attempt) (bool, error) {
	switch {
	case !a.Status.IsResult() || lapsed(a):
		return false, nil
	case a.Status == campaign.Frozen || a.Status == campaign.Halted && !a.HaltedByCampaign():
		return true, nil
	}
	all, err := (&attempts{bucket: o.Bucket, prefix: path.Dir(l.Object) + "/"}).refresh(ctx)
	return !slices.ContainsFunc(all, func(s stored) bool { return s.Status.IsResult() }), err
}

func (o *outbox) sendLate(ctx context.Context, id string) error {
	var l letter
	if err := evidence.ReadJSON(o.path(id), campaign.Format, &l); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	folder := o.folder(id)
	if _, err := os.Stat(string(folder)); errors.Is(err, fs.ErrNotExist) {
		return os.Remove(o.path(id))
	}
	if !folder.Sealed() {
		if err := run.Reclaim(ctx, o.Home); !folder.Sealed() {
			return errors.Join(errors.New("it is not sealed"), err)
		}
	}
	a, err := campaign.ReadAttempt(folder)
	if err != nil {
		return err
	}
	// Neither the halt nor the evidence waits for the other's service.
	unheard := o.haltLate(ctx, l, a)
	var known stored
	if err := o.Bucket.ReadJSON(ctx, l.Object, &known); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if known.Run == "" || known.Outcome == evidence.OutcomeRunning {
		stands := known.Status.IsResult()
		if !stands {
			if stands, err = o.standsLate(ctx, l, a); err != nil {
				return err
			}
		}
		if !stands {
			a.Status, a.Message = campaign.Failed, strings.TrimSuffix(lostMessage+": "+a.Message, ": ")
		} else if !a.Status.IsResult() {
			a = known.Attempt // a crash can cost the journal its last second
		}
		if err := o.Bucket.WriteJSON(ctx, l.Object, o.stored(a, l.Plan)); err != nil {
			return err
		}
	}
	if err := errors.Join(unheard, o.Bucket.SendRun(ctx, o.Home, folder)); err != nil {
		return err
	}
	o.Log("sent run " + id + ", which was left over")
	return os.Remove(o.path(id))
}
