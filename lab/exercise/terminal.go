//go:build linux

package exercise

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"

	"amberlab/lab/run"
)

const (
	// maxSeats is how many shells a player may have at once, and maxShells how many a run may have in all.
	maxSeats, maxShells = 4, 1000
	// backlog is how far a terminal may fall behind its shell, and recap how much it is shown on coming back.
	backlog, recap = 1 << 20, 8 << 10
)

// The lab's own words on a screen. A guest could forge them, so they ask for nothing.
const (
	noteNewShell = "\r\n[amberlab: after a checkpoint or a reset, this is a new shell]\r\n"
	noteSameOne  = "[amberlab: this is the shell that you left]\r\n"
)

// seat is a shell, which outlasts its player's connection.
type seat struct {
	run.Shell
	player string
	// taken says that a terminal has it. The exercise's lock guards it.
	taken bool
	// more is signalled at each write, and ended is closed once exit and err are set.
	more, ended chan struct{}
	exit        int
	err         error

	mu sync.Mutex
	// tail is the end of the screen, and unseen how much of it has not been shown.
	tail   []byte
	unseen int
}

// show is the shell's screen.
type show struct{ *seat }

func (s show) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tail = append(s.tail, p...); len(s.tail) > 2*backlog {
		s.tail = slices.Clone(s.tail[len(s.tail)-backlog:])
	}
	s.unseen += len(p)
	select {
	case s.more <- struct{}{}:
	default:
	}
	return len(p), nil
}

// news returns what has not been shown, or with again the recap.
func (s *seat) news(again bool) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	n := s.unseen
	if s.unseen = 0; again {
		n = recap
	}
	return s.tail[max(len(s.tail)-n, 0):]
}

// Terminal is a player's on their team's machine. It goes on in a new shell after
// a checkpoint or a reset. Keys that come while it has none are dropped.
type Terminal struct {
	*Player
	kind string

	mu            sync.Mutex
	rows, columns uint16
	seat          *seat
	// resumed says that the seat was one that the player had left.
	resumed bool
}

// Terminal takes up a shell that the player has left, or opens one. With fresh it
// hangs up on those that were left. The caller closes it.
func (p *Player) Terminal(ctx context.Context, kind string, rows, columns uint16, fresh bool) (*Terminal, error) {
	t := &Terminal{Player: p, kind: kind, rows: rows, columns: columns}
	if err := t.sit(ctx, fresh); err != nil {
		return nil, err
	}
	return t, nil
}

// stint waits out a checkpoint or a reset, and returns the team's live run.
func (p *Player) stint(ctx context.Context) (*stint, error) {
	for x := p.x; ; {
		x.mu.Lock()
		s, state, busy, changed := p.team.stint, x.stateOf(p.team), p.team.busy, x.changed
		x.mu.Unlock()
		if busy == idle || state == Ended {
			return s, refusals[state]
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

func (t *Terminal) sit(ctx context.Context, fresh bool) error {
	s, err := t.stint(ctx)
	if err != nil {
		return err
	}
	own, resumed := &seat{player: t.name, taken: true, more: make(chan struct{}, 1), ended: make(chan struct{})}, false
	t.x.change(func() {
		open := 0
		for _, old := range s.seats {
			switch {
			case old.player != t.name:
			case old.taken:
				open++
			case fresh:
				old.taken = true
				old.HangUp()
			case !resumed:
				own, resumed, old.taken = old, true, true
			}
		}
		switch {
		case resumed:
		case open >= maxSeats:
			err = untimelyf("you have %d terminals open (close one)", open)
		case s.shells >= maxShells:
			err = untimelyf("your team has opened %d shells on this machine (take a checkpoint, and reset to it)", s.shells)
		default:
			s.seats, s.shells = append(s.seats, own), s.shells+1
		}
	})
	if err != nil {
		return err
	}
	if !resumed {
		if err := t.open(s, own); err != nil {
			return t.excuse(err)
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.seat, t.resumed = own, resumed; !resumed {
		_ = own.Resize(t.rows, t.columns) // Show learns of a shell that has ended
	}
	return nil
}

func (t *Terminal) open(s *stint, own *seat) (err error) {
	clearAway := func() {
		t.x.change(func() { s.seats = slices.DeleteFunc(s.seats, func(other *seat) bool { return other == own }) })
	}
	if own.Shell, err = s.machine.Shell(t.name, t.kind, show{own}); err != nil {
		clearAway()
		return err
	}
	go func() {
		own.exit, own.err = own.Wait()
		clearAway()
		close(own.ended)
	}()
	return nil
}

// Write types keys. It never fails.
func (t *Terminal) Write(keys []byte) (int, error) {
	t.mu.Lock()
	own := t.seat
	t.mu.Unlock()
	_, _ = own.Write(keys) // Show learns of a shell that has ended
	return len(keys), nil
}

// Resize gives the size of the window. It never fails.
func (t *Terminal) Resize(rows, columns uint16) error {
	t.mu.Lock()
	own := t.seat
	t.rows, t.columns = rows, columns
	t.mu.Unlock()
	_ = own.Resize(rows, columns) // as in Write
	return nil
}

// Show copies the screen, which is hostile, until the player ends the shell or
// the machine stops. If ctx ends first, the shell goes on.
func (t *Terminal) Show(ctx context.Context, screen io.Writer) (exit int, err error) {
	if t.resumed {
		if _, err := screen.Write(append([]byte(noteSameOne), t.seat.news(true)...)); err != nil {
			return 0, err
		}
	}
	for {
		own, ended := t.seat, false
		select {
		case <-ctx.Done():
			return 0, context.Cause(ctx)
		case <-own.more:
		case <-own.ended:
			ended = true
		}
		if _, err := screen.Write(own.news(false)); err != nil {
			return 0, err
		}
		if !ended {
			continue
		} else if !errors.Is(own.err, run.ErrHungUp) {
			return own.exit, t.excuse(own.err)
		}
		if err := t.sit(ctx, false); err != nil {
			return 0, err
		}
		if _, err := io.WriteString(screen, noteNewShell); err != nil {
			return 0, err
		}
	}
}

// Close leaves the shell running, for the player to come back to.
func (t *Terminal) Close() {
	t.x.change(func() { t.seat.taken = false })
}
