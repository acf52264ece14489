//go:build linux

package exercise

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"amberlab/lab/keys"
	"amberlab/lab/run"
)

const (
	// MaxText is the most bytes in an attempt's text.
	MaxText     = 4000
	maxAttempts = 1000
	// clockSlack allows for a player's clock.
	clockSlack = time.Minute
)

var (
	techniqueForm = regexp.MustCompile(`\A[A-Z0-9][A-Z0-9._-]{0,39}\z`)
	ruleForm      = regexp.MustCompile(`\A[a-z0-9][a-z0-9._-]{0,79}\z`)
)

func now() time.Time { return time.Now().UTC() }

// Player is all of an exercise that one player can reach.
type Player struct {
	x    *Exercise
	team *team
	name string
}

// Player returns the holder of a key, or nil if that is none of this exercise's players.
func (x *Exercise) Player(key keys.Key) *Player {
	t := x.team(key.Team)
	if key.Role != keys.Player || key.Exercise != x.ID || t == nil || !slices.Contains(t.Players, key.Name) {
		return nil
	}
	return &Player{x, t, key.Name}
}

// Status returns their team's.
func (p *Player) Status() Status {
	p.x.mu.Lock()
	defer p.x.mu.Unlock()
	return p.x.statusOf(p.team)
}

// excuse puts the machine's state in place of an error that came of it.
func (p *Player) excuse(err error) error {
	if state := p.Status().State; err != nil && state != Running && state != Starting {
		return refusals[state]
	}
	return err
}

func (t *team) checkpoint(name string) *kept {
	if i := slices.IndexFunc(t.checkpoints, func(k kept) bool { return k.Name == name }); i >= 0 {
		return &t.checkpoints[i]
	}
	return nil
}

// Checkpoint keeps the team's machine under a name, or else under a number.
func (p *Player) Checkpoint(name string) error {
	x, t := p.x, p.team
	if name != "" && !nameForm.MatchString(name) {
		return mistakef("%.40q cannot be a checkpoint's name (%s)", name, nameRemedy)
	}
	var s *stint
	done, err := x.occupy(t, checkpointing, func() error {
		for n := len(t.checkpoints); name == ""; n++ {
			if t.checkpoint(fmt.Sprint(n)) == nil {
				name = fmt.Sprint(n)
			}
		}
		if t.checkpoint(name) != nil {
			return mistakef("your team has a checkpoint %s already (choose another name)", name)
		} else if len(t.checkpoints) > x.File.Checkpoints {
			return untimelyf("your team has used all %d of its checkpoints (reset to one that it has)", x.File.Checkpoints)
		}
		s = t.stint
		return refusals[x.stateOf(t)]
	})
	if err != nil {
		return err
	}
	defer done()
	return p.excuse(x.keep(t, s, s.machine, p.name, name))
}

// Reset ends the team's run, and starts another from a checkpoint: by default, the newest.
func (p *Player) Reset(name string) error {
	x, t := p.x, p.team
	var from *kept
	var last *stint
	done, err := x.occupy(t, restarting, func() error {
		last, from = t.stint, t.checkpoint(cmp.Or(name, t.checkpoints[len(t.checkpoints)-1].Name))
		switch {
		case from == nil:
			return mistakef("your team has no checkpoint %.40q (`amberlab play status` lists them)", name)
		case x.isHeld(t):
			return errHeld
		case t.resets >= x.File.Resets:
			return untimelyf("your team has used all %d of its resets", x.File.Resets)
		}
		return nil
	})
	if err != nil {
		return err
	}
	defer done()
	last.finish()
	<-last.sealed
	// Only now is it known whether an operator had frozen it.
	if state := p.Status().State; state != Starting {
		return refusals[state]
	}
	if err := x.launch(t, &run.Parent{Run: x.folder(from.run), At: from.at, Reset: true}, Entry{Who: p.name, Name: from.Name}); err != nil {
		return p.excuse(err)
	}
	x.change(func() { t.resets++ })
	return nil
}

// Log returns their own attempts, in the order in which they were logged.
func (p *Player) Log() []Attempt {
	p.x.mu.Lock()
	defer p.x.mu.Unlock()
	return slices.DeleteFunc(append([]Attempt{}, p.team.attempts...), func(a Attempt) bool { return a.Player != p.name })
}

// Attempt returns once what they tried is on disk. It does not say whether there is such a rule.
func (p *Player) Attempt(tried Tried) (Attempt, error) {
	x := p.x
	x.logging.Lock()
	defer x.logging.Unlock()
	a := Attempt{Number: len(p.Log()) + 1, Team: p.team.Name, Player: p.name, Logged: now()}
	a.Tried = Tried{
		Text: strings.TrimSpace(tried.Text), Time: cmp.Or(tried.Time, a.Logged).UTC(),
		Technique: strings.ToUpper(strings.TrimSpace(tried.Technique)), Rule: strings.ToLower(strings.TrimSpace(tried.Rule)),
	}
	if err := x.admit(func() error { return a.check(x.began) }); err != nil {
		return a, err
	}
	defer x.work.Done()
	if err := x.log.add(Entry{Kind: KindAttempt, Attempt: &a}); err != nil {
		return a, err
	}
	x.change(func() { p.team.attempts = append(p.team.attempts, a) })
	return a, nil
}

func (a *Attempt) check(began time.Time) error {
	switch {
	case a.Text == "" || len(a.Text) > MaxText:
		return mistakef("an attempt needs a text of 1 to %d bytes (say what you tried, and on which path or host)", MaxText)
	case a.Technique != "" && !techniqueForm.MatchString(a.Technique):
		return mistakef("the technique is no id (give one such as T1552.001)")
	case a.Rule != "" && !ruleForm.MatchString(a.Rule):
		return mistakef("the rule is no id (give one word, of lower-case letters, digits and hyphens)")
	case a.Time.Before(began.Add(-clockSlack)) || a.Time.After(a.Logged.Add(clockSlack)):
		return mistakef("the attempt's time is outside the exercise (give one from %s until now)", began.Format(time.RFC3339))
	case a.Number > maxAttempts:
		return untimelyf("your log is full, with %d attempts", maxAttempts)
	}
	return nil
}
