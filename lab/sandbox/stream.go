//go:build linux

package sandbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"amberlab/envd/wire"
	"amberlab/lab/run"
)

// maxBacklog is how much output is kept for a replay, and how far an Output may lag.
const maxBacklog = 256 << 10

type backlog struct {
	chunks []Chunk
	size   int
}

// add joins small chunks, so that they cost no more than their bytes. It keeps none of c's memory.
func (b *backlog) add(c Chunk) {
	b.size += len(c.Data)
	if n := len(b.chunks) - 1; n >= 0 && b.chunks[n].Stderr == c.Stderr && len(b.chunks[n].Data)+len(c.Data) <= wire.ChunkSize {
		b.chunks[n].Data = append(b.chunks[n].Data, c.Data...)
	} else if len(c.Data) > 0 {
		b.chunks = append(b.chunks, Chunk{c.Stderr, bytes.Clone(c.Data)})
	}
}

func (b *backlog) pop() Chunk {
	c := b.chunks[0]
	b.chunks[0], b.chunks, b.size = Chunk{}, b.chunks[1:], b.size-len(c.Data)
	return c
}

// Output follows a process. While it is open the sandbox is not idle, and if it is not
// read it holds the process up. The sandbox's mu guards it.
type Output struct {
	p       *Process
	waiting backlog
	// end is what Next returns after the last chunk.
	end    error
	closed bool
	// more and room each hold a value once there may be some.
	more, room chan struct{}
}

func nudge(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Attach follows the process from now, or with replay from up to 256 KiB earlier.
func (p *Process) Attach(ctx context.Context, replay bool) (out *Output, err error) {
	err = p.s.use(ctx, func(context.Context, *stint) error {
		p.s.change(func() { out = p.attach(replay) })
		return nil
	})
	return out, err
}

func (p *Process) attach(replay bool) *Output {
	o := &Output{p: p, more: make(chan struct{}, 1), room: make(chan struct{}, 1)}
	for _, c := range p.recent.chunks {
		if replay {
			o.waiting.add(c)
		}
	}
	if p.s.open++; p.Exit != nil {
		o.end = io.EOF
	} else {
		p.outputs = append(p.outputs, o)
	}
	return o
}

// take passes on a chunk, once every Output has room for it. If it fails, none has it.
func (p *Process) take(ctx context.Context, step *run.Step, c Chunk) error {
	s := p.s
	for {
		s.mu.Lock()
		i := slices.IndexFunc(p.outputs, func(o *Output) bool { return o.waiting.size >= maxBacklog })
		if i < 0 {
			break
		}
		room := p.outputs[i].room
		s.mu.Unlock()
		if err := await(ctx, room); err != nil {
			return err
		}
	}
	p.Taken += uint64(len(c.Data))
	for p.recent.add(c); p.recent.size > maxBacklog; {
		p.recent.pop()
	}
	for _, o := range p.outputs {
		o.waiting.add(c)
		nudge(o.more)
	}
	s.mu.Unlock()
	step.Output(c.Stderr, c.Data)
	return nil
}

// cutOff, which needs the sandbox's mu, ends every Output of a sandbox that is not running.
func (s *Sandbox) cutOff() {
	if why := s.err(); why != nil {
		for _, p := range s.processes {
			p.cutOff(why)
		}
		if s.record.State != Paused {
			s.processes = nil // many are remembered, and their runs have the output
		}
	}
}

func (p *Process) cutOff(why error) {
	for _, o := range p.outputs {
		o.end = why
		nudge(o.more)
	}
	p.outputs = nil
}

// Next returns io.EOF after the last chunk of a process that has ended, once all that it
// did has been judged. If ctx ends first, nothing is lost.
func (o *Output) Next(ctx context.Context) (Chunk, error) {
	s := o.p.s
	for {
		s.mu.Lock()
		if len(o.waiting.chunks) > 0 {
			defer s.mu.Unlock()
			nudge(o.room)
			return o.waiting.pop(), nil
		}
		end := o.end
		s.mu.Unlock()
		if end != nil {
			return Chunk{}, end
		} else if err := await(ctx, o.more); err != nil {
			return Chunk{}, err
		}
	}
}

// Exit is how the process ended, once Next has returned io.EOF.
func (o *Output) Exit() (exit Exit) {
	if ended := o.p.Info().Exit; ended != nil {
		exit = *ended
	}
	return exit
}

// Close may be called again.
func (o *Output) Close() {
	s := o.p.s
	s.change(func() {
		if o.closed {
			return
		}
		o.closed, o.end, o.waiting = true, io.ErrClosedPipe, backlog{}
		o.p.outputs = slices.DeleteFunc(o.p.outputs, func(other *Output) bool { return other == o })
		s.open, s.lastUsed = s.open-1, time.Now()
		nudge(o.room)
		nudge(o.more)
	})
}

// input has what a client sends recorded and judged before the guest gets it.
type input struct {
	from io.Reader
	step *run.Step
	// keys frames it for a terminal.
	keys bool
	// fail is told first of a fault that is not the guest's.
	fail func(error)

	// mu and closed keep a late read from the run's record.
	mu     sync.Mutex
	closed bool
}

// Read needs room for a frame, as the client gives it.
func (in *input) Read(p []byte) (int, error) {
	const header = 5
	n, err := in.from.Read(p[:len(p)-header])
	if err != nil && !errors.Is(err, io.EOF) {
		err = fmt.Errorf("read the input: %w", err)
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.closed {
		return 0, io.ErrClosedPipe
	} else if refused := in.step.Input(p[:n]); refused != nil {
		n, err = 0, refused
	}
	if err != nil && !errors.Is(err, io.EOF) {
		in.fail(err)
	}
	if in.keys && n > 0 {
		var frame bytes.Buffer
		_ = wire.WriteFrame(&frame, wire.TerminalKeys, p[:n])
		n = copy(p, frame.Bytes())
	}
	return n, err
}

func (in *input) close() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.closed = true
}
