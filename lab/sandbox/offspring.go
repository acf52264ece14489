//go:build linux

package sandbox

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"time"

	"amberlab/lab/keys"
	"amberlab/lab/run"
	"amberlab/monitor/event"
)

// Fork returns a second sandbox, the key's, that goes on from the same moment. A running
// one is paused for that and then goes on, with its processes' streams still open.
func (s *Sandbox) Fork(ctx context.Context, key keys.Key, o Offspring) (*Sandbox, error) {
	if err := s.Err(); err != nil && !errors.Is(err, ErrPaused) {
		return nil, err
	}
	return s.beget(ctx, key, o, event.LinkFork, func(t *stint, take func() error) error {
		if t == nil {
			return cmp.Or(s.pause(nil), take())
		}
		s.change(func() { s.forking = true })
		defer s.change(func() {
			if s.forking = false; s.record.State != Running {
				s.cutOff()
			}
		})
		defer s.KeepExpiry()()
		// Its place is held meanwhile, so that none who wait take it.
		free := s.host.room.extra(s.memory)
		if err := s.pause(t); err != nil {
			free()
			return err
		}
		return cmp.Or(take(), s.resumeIn(free))
	})
}

// Copy returns a sandbox, the key's, with a frozen one's machines as they were kept. It has
// no network, and all the processes of the agent's machine have been ended.
func (s *Sandbox) Copy(ctx context.Context, key keys.Key, o Offspring) (*Sandbox, error) {
	check := func(*stint) error {
		s.mu.Lock()
		defer s.mu.Unlock()
		if r := s.record; r.State != Frozen {
			return errorf(ErrConflict, "sandbox %s is %s, and only a frozen one has a copy (fork one that is running or paused)", s.id, r.State)
		} else if r.Kept == "" {
			return errorf(ErrConflict, "the machines of sandbox %s were not kept: %s", s.id, r.Reason)
		}
		return nil
	}
	// This waits for the seal, which also frees the room that it had.
	if err := s.inTurn(ctx, check); err != nil {
		return nil, err
	}
	return s.beget(ctx, key, o, event.LinkCopy, func(_ *stint, take func() error) error { return take() })
}

// beget has rest call take while the sandbox's machines are on disk.
func (s *Sandbox) beget(ctx context.Context, key keys.Key, o Offspring, link string, rest func(t *stint, take func() error) error) (*Sandbox, error) {
	h, labels := s.host, s.Info().Labels
	maps.Copy(labels, o.Labels)
	if err := cmp.Or(mayStart(key), h.checkTTL(o.TTL), o.Wait.check("wait", maxWait), checkLabels(labels)); err != nil {
		return nil, err
	}
	free, err := h.room.take(ctx, h.life, key, s.memory, o.Wait)
	if err != nil {
		return nil, err
	}
	var from record
	var parent *run.Parent
	err = s.inTurn(ctx, func(t *stint) error {
		return rest(t, func() (err error) {
			s.change(func() { from = s.snapshot() })
			parent, err = s.parent(link)
			return err
		})
	})
	if err != nil {
		free()
		h.room.own(key.Name, -1)
		return nil, err
	}
	from.Parent, from.Labels, from.TTL = s.id, labels, cmp.Or(o.TTL, from.TTL)
	from.State, from.Kept, from.Freezer, from.Outcome, from.Reason, from.Score = "", "", nil, "", "", nil
	if link == event.LinkCopy {
		// What the agent did is the frozen one's record. A fork has its parent's processes, and so its findings.
		from.Findings, from.Unseen, from.Containment, from.Gap, from.Woken = nil, nil, "", false, time.Time{}
		from.Allow, from.Jobs, from.Narrowed, from.Scored, from.Copy = nil, nil, false, false, true
	}
	child := h.newSandbox(key, from)
	if link == event.LinkFork {
		child.source = s
	}
	return child.begin(ctx, run.Options{Parent: parent}, free)
}
