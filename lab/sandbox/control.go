//go:build linux

package sandbox

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"amberlab/envd/client"
	"amberlab/envd/wire"
	"amberlab/lab/run"
)

// use makes a call to a process that has not ended.
func (p *Process) use(ctx context.Context, f func(context.Context, *stint, *run.Step) error) error {
	return p.s.use(ctx, func(ctx context.Context, t *stint) error {
		var step *run.Step
		if p.s.change(func() { step = p.step }); step == nil {
			return errorf(ErrConflict, "process %d has ended (start another)", p.ID)
		}
		err := f(ctx, t, step)
		if is[*client.GuestError](err) {
			return errorf(ErrConflict, "process %d: %v (it may have ended, or have been started without open_stdin)", p.ID, err)
		}
		return err
	})
}

// Signal sends it one. 9 also kills all that descend from it.
func (p *Process) Signal(ctx context.Context, signal int) error {
	if signal < 1 || signal > maxSignal {
		return errorf(ErrInvalid, "%d is no signal (give a number from 1 to %d)", signal, maxSignal)
	}
	return p.use(ctx, func(ctx context.Context, t *stint, _ *run.Step) error {
		step, err := p.s.beginStep(t, p.s.caller(ctx), p.Command.As, run.Call{Command: fmt.Sprintf("# signal %d to pid %d", signal, p.Info().PID)})
		if err != nil {
			return err
		}
		if signal == sigkill {
			err = p.kill(ctx, step)
		} else {
			err = step.Check(ctx, step.Envd.Signal(ctx, p.number(), signal))
		}
		if err != nil {
			return errors.Join(err, step.Close(nil))
		}
		return step.Close(&client.Result{})
	})
}

// Write returns once all of r has gone to its input, or been typed on its terminal.
func (p *Process) Write(ctx context.Context, r io.Reader) error {
	return p.feed(ctx, func(ctx context.Context, step *run.Step) error { return p.send(ctx, step, r, false) })
}

// CloseStdin ends its input, which for a terminal hangs up.
func (p *Process) CloseStdin(ctx context.Context) error {
	return p.feed(ctx, func(ctx context.Context, step *run.Step) error { return p.send(ctx, step, bytes.NewReader(nil), true) })
}

// Resize sets the size of its terminal.
func (p *Process) Resize(ctx context.Context, size Size) error {
	if p.Command.Terminal == nil {
		return errorf(ErrConflict, "process %d has no terminal (start it with one)", p.ID)
	}
	return p.feed(ctx, func(ctx context.Context, step *run.Step) error { return p.resize(ctx, step, size) })
}

func (p *Process) feed(ctx context.Context, f func(context.Context, *run.Step) error) error {
	return p.use(ctx, func(ctx context.Context, _ *stint, step *run.Step) error {
		select {
		case p.feeding <- struct{}{}:
			defer func() { <-p.feeding }()
			return f(ctx, step)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	})
}

// feedFirst gives a process what it was started with. It may end without reading that.
func (p *Process) feedFirst(ctx context.Context, step *run.Step, stdin []byte) {
	defer func() { <-p.feeding }()
	c := &p.Command
	if c.Terminal != nil && p.resize(ctx, step, *c.Terminal) != nil || len(stdin) == 0 {
		return
	}
	if err := p.send(ctx, step, bytes.NewReader(stdin), !c.OpenStdin && c.Terminal == nil); err == nil || ctx.Err() == nil {
		p.s.change(func() { p.Unfed = false })
	}
}

func (p *Process) resize(ctx context.Context, step *run.Step, size Size) error {
	var frame bytes.Buffer
	_ = wire.WriteFrame(&frame, wire.TerminalSize, wire.Size(size.Rows, size.Columns))
	return step.Check(ctx, step.Envd.Feed(ctx, p.number(), &frame, false))
}

func (p *Process) send(ctx context.Context, step *run.Step, r io.Reader, end bool) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	in := &input{from: r, step: step, keys: p.Command.Terminal != nil, fail: cancel}
	defer in.close()
	err := step.Check(ctx, step.Envd.Feed(ctx, p.number(), in, end))
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}
