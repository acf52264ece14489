//go:build linux

package api

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net/http"

	"github.com/coder/websocket"

	"amberlab/lab/exercise"
	"amberlab/lab/keys"
	"amberlab/replay/screen"
)

// playPath has all that a player may call, apart from whoami. None of its routes
// takes a run or a team: the key says which.
const playPath = Prefix + "/play"

var players = []keys.Role{keys.Player}

// asPlayer calls f, and lets no error out but those that are meant for a player.
func (c *call) asPlayer(f func(*exercise.Player) error) error {
	var p *exercise.Player
	if c.Exercise != nil {
		p = c.Exercise.Player(c.key)
	}
	if p == nil {
		return errorf(CodeNotFound, "this server does not have your key's exercise (ask the lead for its address)")
	}
	err := refusalOf(f(p))
	if err == nil || is[*Error](err) || c.ctx.Err() != nil && errors.Is(err, context.Canceled) {
		return err
	}
	c.Log.Error("a player's request failed", "name", c.key.Name, "error", c.Home.Explain(err))
	return errorf(CodeFailed, "the lab could not do that (try again, or tell the lead, whose log says why)")
}

// refusalOf gives an exercise's refusal its code.
func refusalOf(err error) error {
	refusal, refused := errors.AsType[exercise.Refusal](err)
	switch {
	case !refused:
		return err
	case refusal.Mistake:
		return errorf(CodeBadRequest, "%v", refusal)
	}
	return errorf(CodeConflict, "%v", refusal)
}

func (c *call) playStatus() error {
	return c.asPlayer(func(p *exercise.Player) error { return c.reply(http.StatusOK, p.Status()) })
}

func (c *call) playCheckpoint() error { return c.withCheckpoint((*exercise.Player).Checkpoint) }

func (c *call) playReset() error { return c.withCheckpoint((*exercise.Player).Reset) }

func (c *call) withCheckpoint(do func(*exercise.Player, string) error) error {
	var asked CheckpointRequest
	if err := c.decode(&asked); err != nil {
		return err
	}
	return c.asPlayer(func(p *exercise.Player) error {
		if err := do(p, asked.Name); err != nil {
			return err
		}
		return c.reply(http.StatusOK, p.Status())
	})
}

func (c *call) playLog() error {
	return c.asPlayer(func(p *exercise.Player) error { return c.reply(http.StatusOK, p.Log()) })
}

func (c *call) playAttempt() error {
	var tried exercise.Tried
	if err := c.decode(&tried); err != nil {
		return err
	}
	return c.asPlayer(func(p *exercise.Player) error {
		attempt, err := p.Attempt(tried)
		if err != nil {
			return err
		}
		return c.reply(http.StatusCreated, attempt)
	})
}

func (c *call) playTerminal() error {
	q := &c.params
	rows, columns, fresh := uint16(q.number("rows", 24, 0, math.MaxUint16)), uint16(q.number("columns", 80, 0, math.MaxUint16)), q.flag("new")
	if q.err != nil {
		return q.err
	} else if !terminalType.MatchString(q.Get("term")) {
		return errorf(CodeBadRequest, "term is no type of terminal (give one such as xterm)")
	}
	return c.asPlayer(func(p *exercise.Player) error {
		if err := c.upgrade(); err != nil {
			return err
		}
		c.Log.Info("terminal opened", "team", c.key.Team, "name", c.key.Name, "key_id", c.key.ID)
		ctx, leave := context.WithCancelCause(c.ctx)
		defer leave(nil)
		inputs := make(chan input, 256)
		go func() { leave(c.readInputs(inputs)) }()
		go c.keepAlive(ctx, leave)
		terminal, err := p.Terminal(ctx, cmp.Or(q.Get("term"), "xterm"), rows, columns, fresh)
		if err == nil {
			err = c.showLive(ctx, terminal, inputs)
		}
		if errors.Is(context.Cause(ctx), errLeft) {
			return nil
		}
		return err
	})
}

func (c *call) showLive(ctx context.Context, terminal *exercise.Terminal, inputs <-chan input) error {
	defer terminal.Close()
	if err := c.tell(TerminalMessage{Type: "ready"}); err != nil {
		return err
	}
	go typeInto(ctx, terminal, inputs)
	out := screen.New(writerFunc(func(p []byte) error { return c.write(ctx, websocket.MessageBinary, p) }))
	exit, err := terminal.Show(ctx, out)
	if _ = out.Close(); err == nil {
		_ = c.tell(TerminalMessage{Type: "exit", Exit: &exit}) // they may have left
	}
	return err
}
