package client

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"io"
	"math"

	"amberlab/envd/wire"
)

// Job is a command that outlasts sessions. Its output and its end wait in the guest
// until a session follows it.
type Job struct {
	// ID is the caller's choice, and not 0.
	ID uint32
	// Start, unless nil, starts it. Of that, the streams and the limits are not used.
	Start *Command
	// Open leaves its input open for Feed. Terminal runs it on a pseudo-terminal, whose
	// input is frames as wire.BuiltinTerminal says.
	Open, Terminal bool
	// After is how many bytes of its output have been taken before.
	After uint64
	// Forget names jobs that have been followed to their ends.
	Forget []uint32
	// Started is given its pid, or 0 if it could not start.
	Started func(pid int)
	// Output may block, which holds the command up. If it fails, so does Follow.
	Output func(stderr bool, data []byte) error
}

// Follow returns a job's exit status. If ctx ends first, the job goes on.
func (c *Client) Follow(ctx context.Context, job Job) (exit int, err error) {
	request := &wire.Job{ID: job.ID, Open: job.Open || job.Terminal, After: job.After, Forget: job.Forget}
	if job.Start != nil {
		command := *job.Start
		if job.Terminal {
			command = onTerminal(command)
		}
		request.Start = command.request()
		request.Start.ID, request.Start.MaxOutput = job.ID, math.MaxInt64
	}
	acks := newAcker()
	defer close(acks)
	taken, acked, started := job.After, job.After, false
	reply, err := c.call(ctx, wire.Request{Job: request}, nil, func(stream io.Writer, t wire.FrameType, payload []byte) error {
		if t == wire.FrameStarted && len(payload) == 8 && !started {
			started = true
			job.Started(int(binary.BigEndian.Uint64(payload) & math.MaxInt32))
			return nil
		} else if !started || t != wire.FrameStdout && t != wire.FrameStderr {
			return unexpected(t)
		}
		if err := job.Output(t == wire.FrameStderr, payload); err != nil {
			return err
		}
		if taken += uint64(len(payload)); taken-acked < wire.JobWindow/4 {
			return nil
		}
		acked = taken
		acks.send(stream, taken)
		return nil
	})
	if err == nil && !started {
		err = errors.New("the guest ended a command that it had not started")
	}
	return reply.Exit, err
}

// Feed adds to a job's input, and may then end it. What one Read gives is not torn by a pause.
func (c *Client) Feed(ctx context.Context, id uint32, input io.Reader, end bool) error {
	_, err := c.call(ctx, wire.Request{Feed: &wire.Feed{ID: id, Close: end}}, input, nil)
	return err
}

// Signal sends one to a job's own process.
func (c *Client) Signal(ctx context.Context, id uint32, number int) error {
	return c.simple(ctx, "signal the command", wire.Request{Signal: &wire.Signal{ID: id, Number: number}})
}

// Kill ends a job and all that descend from it, unless a tripwire has held a call.
func (c *Client) Kill(ctx context.Context, id uint32) error {
	return c.simple(ctx, "kill the command", wire.Request{Kill: &wire.Kill{ID: id}})
}

// Reseed keeps the kernels of two copies of a machine from giving the same random bytes.
func (c *Client) Reseed(ctx context.Context) error {
	entropy := make([]byte, 64)
	_, _ = rand.Read(entropy) // documented never to fail
	return c.simple(ctx, "reseed the guest", wire.Request{Reseed: entropy})
}

// Help is Exec of wire.BuiltinHelper, whose operation and arguments are command.Args.
func (c *Client) Help(ctx context.Context, command Command) (Result, error) {
	command.Args, command.builtin = append([]string{wire.BuiltinHelper}, command.Args...), true
	return c.Exec(ctx, command)
}
