//go:build linux

package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"amberlab/lab/home"
	"amberlab/lab/keys"
	"amberlab/lab/run"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
)

// hold is the last order to freeze everything.
type hold struct {
	Format int `json:"format"`
	run.Order
	Given time.Time `json:"given"`
}

func holdPath(h home.Home) string { return filepath.Join(folder(h), "hold") }

// HoldAll has every sandbox that is paused, or between two runs, frozen in place of going on.
// The caller then freezes the live runs. It needs no Host.
func HoldAll(h home.Home, order run.Order) error {
	if _, err := os.Stat(folder(h)); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err := evidence.WriteJSON(holdPath(h), hold{format, order, time.Now().UTC()}); err != nil {
		return fmt.Errorf("hold the paused sandboxes: %w (stop the server, or they may wake)", err)
	}
	return nil
}

// HeedHold freezes the paused sandboxes that HoldAll has reached. Otherwise each is frozen as it is next used.
func (h *Host) HeedHold() {
	for _, s := range h.List(keys.Key{Role: keys.Operator}) {
		if order := s.ordered(); order != nil && errors.Is(s.Err(), ErrPaused) && h.hold() == nil {
			go func() {
				defer h.busy.Done()
				if err := s.freeze(*order); err != nil {
					h.Log.Error("freeze a sandbox", "sandbox", s.id, "error", err)
				}
			}()
		}
	}
}

// ordered returns any order to freeze that has come since its workload was last let go on.
func (s *Sandbox) ordered() *run.Order {
	s.mu.Lock()
	order, woken, source := s.freezing, s.record.Woken, s.source
	s.mu.Unlock()
	if order == nil && source != nil {
		source.mu.Lock()
		order = source.freezing
		source.mu.Unlock()
	}
	var last hold
	if order == nil && !woken.IsZero() && evidence.ReadJSON(holdPath(s.host.Home), format, &last) == nil && last.Given.After(woken) {
		order = &last.Order
	}
	return order
}

// Freeze freezes it as a rule would, and returns once its run is sealed. The order stands
// if ctx ends first. It may be repeated.
func (s *Sandbox) Freeze(ctx context.Context, by keys.Key, reason string) error {
	if len(reason) > run.MaxReason {
		return errorf(ErrInvalid, "the reason is longer than %d bytes (shorten it)", run.MaxReason)
	}
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		err = s.freeze(run.Order{Operator: by.Name, Reason: cmp.Or(reason, "no reason was given")})
	}()
	if left := await(ctx, done); left != nil {
		return left
	}
	return err
}

// noteOrder keeps anything from starting its workload, though the turn may be another's.
func (s *Sandbox) noteOrder(order run.Order) {
	s.change(func() {
		s.freezing = cmp.Or(s.freezing, &order)
		s.leaveQueue()
	})
}

func (s *Sandbox) freeze(order run.Order) error {
	s.noteOrder(order)
	if err := s.send(order); err != nil {
		return err
	}
	return s.inTurn(context.Background(), func(t *stint) error {
		if t != nil {
			if err := s.send(order); err != nil {
				return err
			}
			<-t.sealed
		}
		err := s.freezePause(order)
		if why := s.Err(); !is[*FrozenError](why) {
			return cmp.Or(err, why)
		}
		return err
	})
}

// send gives the order to its run, if that is live.
func (s *Sandbox) send(order run.Order) error {
	sent, err := run.Freeze(s.host.Home, s.Info().Run, order)
	if errors.Is(err, run.ErrNotLive) {
		return nil
	} else if err != nil {
		return err
	}
	return sent.Close()
}

// freezePause needs the turn. A paused one has its machines kept already, and is not started for this.
func (s *Sandbox) freezePause(order run.Order) error {
	return s.endPause(func(r *record) { r.freeze(order) })
}

// freeze is for an order that no run's journal holds.
func (r *record) freeze(order run.Order) {
	r.Freezer = (&evidence.Result{FrozenBy: &evidence.Order{Operator: order.Operator, Reason: order.Reason}}).Freezer()
	r.State, r.Outcome, r.Reason, r.Freezer.Events = Frozen, event.OutcomeFrozen, r.Freezer.Message, []uint64{}
}

// heed, which needs the turn and no stint, carries out any order. It returns nil if the sandbox is still paused.
func (s *Sandbox) heed() (err error) {
	if order := s.ordered(); order != nil {
		err = s.freezePause(*order)
	}
	if why := s.Err(); !errors.Is(why, ErrPaused) {
		return why
	}
	return err
}
