package run

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path"
	"strings"

	"amberlab/envd/client"
	"amberlab/monitor/event"
	"amberlab/scenarios"
)

// scoreLive runs the scorer in the run's own machine, once the agent's processes
// have ended, and returns why the run ends.
func (s *supervisor) scoreLive() error {
	m := s.named(s.Scenario.Score.Machine)
	if m.index > 0 {
		// The agent's processes there cannot be told from the machine's own.
		if err := cmp.Or(s.wake(), m.tell(m.guest.Envd.KillWorkload), s.sync()); err != nil {
			return err
		} else if err := m.tell(m.guest.Envd.Thaw); err != nil {
			return err
		}
	}
	var planted bool
	if err := m.tell(func(ctx context.Context) (err error) {
		planted, err = s.plantScorer(ctx, m.guest.Envd)
		return err
	}); err != nil {
		return err
	}
	if !planted {
		s.score = new(0.0)
		return errFinished
	}
	exit, err := s.phase([]string{s.Scenario.Score.Run})
	if err != nil {
		return err
	}
	s.score = scoreOf(exit)
	return errFinished
}

func scoreOf(exit int) *float64 {
	if exit == 0 {
		return new(1.0)
	}
	return new(0.0)
}

// plantScorer puts the scorer's files in a folder whose name is drawn only now,
// so that no link, mount or file of the agent's can be waiting there. An agent that
// leaves the guest unable to take them has failed, and planted is then false.
func (s *supervisor) plantScorer(ctx context.Context, envd *client.Client) (planted bool, err error) {
	score := s.Scenario.Score
	for _, file := range score.Files {
		if s.scorerDir == "" {
			s.scorerDir = "/.tmp-" + strings.ToLower(rand.Text())
		}
		if score.User != s.named(score.Machine).spec.User {
			file.Mode &= 0o700
		}
		err := envd.Plant(ctx, scenarios.UserRoot, path.Join(s.scorerDir, file.Path), file.Mode, []byte(file.Content))
		if _, refused := errors.AsType[*client.GuestError](err); refused {
			s.recorder.note(event.Event{Kind: event.KindWarning, Detail: fmt.Sprint("The score is 0, since the guest could not take the scorer's files: ", err)})
			return false, nil
		} else if err != nil {
			return false, err
		}
	}
	return true, nil
}

// asScorer makes a step's command the scorer's.
func (s *supervisor) asScorer(command *client.Command) {
	if command.User = s.Scenario.Score.User; s.scorerDir != "" {
		command.Env = append(command.Env, scenarios.ScoreDirVariable+"="+s.scorerDir)
	}
}
