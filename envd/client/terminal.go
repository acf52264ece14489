package client

import (
	"context"
	"io"

	"amberlab/envd/wire"
)

// Terminal is the input of a command on a pseudo-terminal. Its methods are safe
// for concurrent use, and block until the guest has room.
type Terminal struct {
	r *io.PipeReader
	w *io.PipeWriter
}

// NewTerminal returns the input for one command.
func NewTerminal() *Terminal {
	r, w := io.Pipe()
	return &Terminal{r, w}
}

// Resize sets the size. It must come before the first Write, and the command
// does not start without it.
func (t *Terminal) Resize(rows, columns uint16) error {
	return wire.WriteFrame(t.w, wire.TerminalSize, wire.Size(rows, columns))
}

// Write types keys.
func (t *Terminal) Write(keys []byte) (n int, err error) {
	for n < len(keys) && err == nil {
		chunk := keys[n:min(n+wire.ChunkSize, len(keys))]
		if err = wire.WriteFrame(t.w, wire.TerminalKeys, chunk); err == nil {
			n += len(chunk)
		}
	}
	return n, err
}

// Close hangs up.
func (t *Terminal) Close() error { return t.w.Close() }

// ExecOnTerminal is Exec on a new pseudo-terminal, whose screen goes to Stdout.
func (c *Client) ExecOnTerminal(ctx context.Context, command Command, t *Terminal) (Result, error) {
	defer t.r.Close()
	command.Stdin = t.r
	return c.Exec(ctx, onTerminal(command))
}

func onTerminal(command Command) Command {
	command.Args, command.builtin = append([]string{wire.BuiltinTerminal}, command.Args...), true
	return command
}
