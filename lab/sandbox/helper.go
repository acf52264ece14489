//go:build linux

package sandbox

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"

	"amberlab/envd/client"
	"amberlab/envd/wire"
	"amberlab/lab/run"
	"amberlab/replay/evidence"
)

// maxHelpers bounds a sandbox's file calls, watches and connections at once.
const maxHelpers = 128

// helper is an operation under way, as a process of the workload. Reading it gives its
// output, and then io.EOF or why it failed, once all that it did has been judged.
// A pause kills it.
type helper struct {
	*io.PipeReader
	// close kills it, and may be called again.
	close  func()
	closed chan struct{}
}

// operate has read take an operation's output.
func (s *Sandbox) operate(ctx context.Context, op operation, read func(io.Reader) error) error {
	h, err := s.startHelper(ctx, op, true)
	if err != nil {
		return err
	}
	defer h.close()
	defer context.AfterFunc(ctx, h.close)()
	if err := read(h); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

// openHelper starts an operation that lasts, and returns once that says that it is ready.
func (s *Sandbox) openHelper(ctx context.Context, op operation) (*helper, error) {
	h, err := s.startHelper(ctx, op, false)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, h.close)
	if _, err := h.Read(make([]byte, 1)); !stop() || err != nil {
		h.close()
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	return h, nil
}

func (s *Sandbox) startHelper(ctx context.Context, op operation, short bool) (*helper, error) {
	if err := cmp.Or(op.as.check(), checkPath(op.path)); err != nil {
		return nil, err
	}
	t, leave, err := s.enter(ctx, short)
	if err != nil {
		return nil, err
	}
	op.by = s.caller(ctx)
	r, w := io.Pipe()
	h := &helper{PipeReader: r, closed: make(chan struct{})}
	h.close = sync.OnceFunc(func() {
		close(h.closed)
		_ = r.Close()
		leave()
	})
	go func() {
		_ = w.CloseWithError(s.during(context.Background(), t, func(ctx context.Context) error {
			if short {
				defer t.short.Done()
			}
			if t.helpers.Add(1) > maxHelpers {
				t.helpers.Add(-1)
				return errorf(ErrConflict, "sandbox %s has %d file calls, watches and connections open (close some)", s.id, maxHelpers)
			}
			defer t.helpers.Add(-1)
			ctx, quit := context.WithCancelCause(ctx)
			defer quit(nil)
			go func() {
				select {
				case <-h.closed:
					quit(io.ErrClosedPipe)
				case <-ctx.Done():
				}
			}()
			return s.help(ctx, quit, t, op, w)
		}))
	}()
	return h, nil
}

// help runs an operation to its end. If ctx ends first, that is soon.
func (s *Sandbox) help(ctx context.Context, quit context.CancelCauseFunc, t *stint, op operation, out io.Writer) error {
	about := "# " + op.name + " " + words(op.path)
	if op.name == wire.OpMove {
		about += " " + words(op.arg)
	}
	step, err := s.beginStep(t, op.by, op.as, run.Call{Command: about})
	if err != nil {
		return err
	}
	command, complaint := step.Command, evidence.NewBuffer(4<<10)
	if op.name != wire.OpDial {
		op.path = under(command.Dir, op.path)
	}
	if op.name == wire.OpMove {
		op.arg = under(command.Dir, op.arg)
	}
	command.Args, command.Dir, command.Env = []string{op.name, op.path, op.arg}, "/", nil
	command.Stdout, command.Stderr, command.Quit = spout{ctx, step, out}, complaint, ctx.Done()
	if op.input != nil {
		ended := make(chan struct{})
		defer close(ended)
		// Input that fails must neither look complete nor end the call before the process is killed.
		in := &input{from: op.input, step: step, fail: quit}
		defer in.close()
		command.Stdin = stalling{in, ended}
	}
	result, err := step.Envd.Help(t.running, command)
	if err = step.Check(t.running, err); is[*client.GuestError](err) {
		return cmp.Or(step.Close(&client.Result{Exit: 126}), errorf(ErrInvalid, "%v", err))
	} else if err != nil {
		return errors.Join(err, step.Close(nil))
	}
	step.Output(true, []byte(complaint.String()))
	if err := cmp.Or(step.Close(&result), context.Cause(ctx)); err != nil || result.Exit == 0 {
		return err
	}
	var refusal wire.Refusal
	if json.Unmarshal([]byte(complaint.String()), &refusal) != nil || refusal.Errno == "" || len(refusal.Errno) > 20 {
		refusal = wire.Refusal{Errno: "EIO", Message: fmt.Sprintf("%s %s: it ended with status %d, as if the guest were out of memory or processes: %.300s", op.name, op.path, result.Exit, complaint)}
	}
	return &FileError{refusal.Errno, refusal.Message}
}

// spout passes on output until ctx ends, and then drops it. So a reader that has stalled
// cannot hold up the run's end.
type spout struct {
	ctx  context.Context
	step *run.Step
	to   io.Writer
}

func (s spout) Write(p []byte) (int, error) {
	if s.ctx.Err() != nil {
		return len(p), nil
	}
	s.step.Output(false, p)
	written := make(chan struct{})
	go func() {
		defer close(written)
		_, _ = s.to.Write(p) // each frame has memory of its own
	}()
	_ = await(s.ctx, written)
	return len(p), nil
}

// stalling blocks in place of a failure, until ended is closed.
type stalling struct {
	io.Reader
	ended <-chan struct{}
}

func (s stalling) Read(p []byte) (int, error) {
	n, err := s.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		<-s.ended
	}
	return n, err
}
