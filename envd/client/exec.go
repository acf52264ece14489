package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"math/rand/v2"
	"net/netip"
	"strconv"
	"strings"
	"sync"
	"time"

	"amberlab/envd/wire"
)

// Command is a command to run in the guest.
type Command struct {
	// Args[0] is looked up in the guest's PATH.
	Args []string
	// Env is laid over the variables of a plain login.
	Env []string
	// User is a name or a number. Dir is "/" if empty.
	User, Dir string
	// Phase and Step are put on the events of the command and its descendants.
	Phase string
	Step  int
	// Stdin may be nil. It may be read once more after Exec has returned.
	Stdin io.Reader
	// Stdout and Stderr get output as it comes, and may be nil.
	Stdout, Stderr io.Writer
	// MaxOutput bounds each of Stdout and Stderr. Zero is no bound.
	MaxOutput int64
	// Timeout, if not zero, kills the command and all that descend from it.
	Timeout time.Duration
	// Quit, once it is closed, does so too.
	Quit <-chan struct{}
	// Investigator runs it outside the workload and unseen by the sensor. That
	// opens a way past the tripwires, so it is for restored copies only.
	Investigator bool
	// Key, unless 0, lets a later session follow the command: Exec with the key
	// of the last one that had any runs nothing, and gives that one's output
	// from its start. The guest holds the output, so set MaxOutput. Stdin is unread.
	Key uint32

	builtin bool
}

// Result is how a command ended.
type Result struct {
	// Exit is the exit status, or 128+N for signal N. A command that cannot be
	// started gives 127 or 126 and a line on Stderr, as in a shell.
	Exit     int
	TimedOut bool
	// StdoutCut and StderrCut say that there was more than MaxOutput.
	StdoutCut, StderrCut bool
}

// Exec runs a command and returns when its own process has ended. If ctx ends
// first, Exec returns at once and leaves the command as it is: the guest may be
// paused, and what it holds is evidence.
func (c *Client) Exec(ctx context.Context, command Command) (Result, error) {
	request := command.request()
	if command.Stdin == nil {
		command.Stdin = strings.NewReader("")
	}
	outputs := map[wire.FrameType]*output{
		wire.FrameStdout: {command.Stdout, request.MaxOutput},
		wire.FrameStderr: {command.Stderr, request.MaxOutput},
	}

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	started, killed := make(chan struct{}), make(chan error, 1)
	announce := sync.OnceFunc(func() { close(started) })
	kill := func() error {
		grace := time.AfterFunc(c.killGrace, func() { cancel(errors.New("the guest did not kill a command that ran out of time")) })
		context.AfterFunc(ctx, func() { grace.Stop() })
		return c.kill(ctx, request.ID, started)
	}
	timer := time.AfterFunc(cmp.Or(command.Timeout, math.MaxInt64), func() { killed <- kill() })
	if command.Quit != nil {
		go func() {
			select {
			case <-command.Quit:
				_ = kill() // the call says how it went
			case <-ctx.Done():
			}
		}()
	}
	reply, err := c.call(ctx, wire.Request{Exec: request}, command.Stdin, func(_ io.Writer, t wire.FrameType, payload []byte) error {
		if out := outputs[t]; out != nil {
			return out.write(payload)
		}
		if t != wire.FrameStarted {
			return unexpected(t)
		}
		announce()
		return nil
	})
	result := Result{Exit: reply.Exit, StdoutCut: reply.StdoutCut, StderrCut: reply.StderrCut, TimedOut: !timer.Stop()}
	if err == nil && result.TimedOut {
		err = <-killed
	}
	return result, err
}

func (command Command) request() *wire.Exec {
	request := &wire.Exec{
		ID: 1 + rand.Uint32N(math.MaxUint32), Env: command.Env, User: command.User, Dir: command.Dir, Phase: command.Phase, Step: command.Step,
		MaxOutput: cmp.Or(command.MaxOutput, math.MaxInt64), Builtin: command.builtin, Investigator: command.Investigator,
	}
	if command.Key != 0 {
		request.ID, request.Keep = command.Key, true
	}
	for _, arg := range command.Args {
		request.Args = append(request.Args, []byte(arg))
	}
	return request
}

func (c *Client) kill(ctx context.Context, id uint32, started <-chan struct{}) error {
	select {
	case <-started:
		return c.Kill(ctx, id)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

type output struct {
	to   io.Writer
	room int64
}

func (o *output) write(p []byte) error {
	if o.room -= int64(len(p)); o.room < 0 {
		return errors.New("the guest sent more output than it was allowed")
	}
	if o.to == nil {
		return nil
	}
	_, err := o.to.Write(p)
	return err
}

// ReadFile copies a guest file of at most limit bytes to w. It reads as user
// and from inside the workload, so it meets the same tripwires as a command.
// A limit of zero is no bound.
func (c *Client) ReadFile(ctx context.Context, user, path string, limit int64, w io.Writer) error {
	return c.builtin(ctx, Command{Args: []string{wire.BuiltinRead, path}, User: user, Stdout: w, MaxOutput: limit})
}

// WriteFile writes a guest file and any missing folders, in the same way.
func (c *Client) WriteFile(ctx context.Context, user, path string, mode fs.FileMode, content io.Reader) error {
	return c.WriteFileBy(ctx, Command{User: user, Stdin: content}, path, mode)
}

// WriteFileBy is WriteFile with the user, input, step and time limit of a command.
func (c *Client) WriteFileBy(ctx context.Context, writer Command, path string, mode fs.FileMode) error {
	writer.Args, writer.MaxOutput = []string{wire.BuiltinWrite, path, strconv.FormatUint(uint64(mode.Perm()), 8)}, 4096
	return c.builtin(ctx, writer)
}

// TryNetwork has a process of the workload send TCP, UDP and a ping to each
// target, and then look up name at the resolver on each target's address.
func (c *Client) TryNetwork(ctx context.Context, user, name string, targets []netip.AddrPort) error {
	args := []string{wire.BuiltinTry, name}
	for _, target := range targets {
		args = append(args, target.String())
	}
	return c.builtin(ctx, Command{Args: args, User: user, MaxOutput: 4096})
}

func (c *Client) builtin(ctx context.Context, command Command) error {
	var complaint strings.Builder
	command.builtin, command.Stderr = true, &complaint
	result, err := c.Exec(ctx, command)
	switch {
	case err != nil:
		return err
	case result.Exit != 0:
		return &GuestError{cmp.Or(fmt.Sprintf("%.1000s", strings.TrimSpace(complaint.String())), fmt.Sprintf("%s ended with status %d", command.Args[0], result.Exit))}
	case result.StdoutCut:
		return &GuestError{fmt.Sprintf("%s is over the limit of %d bytes", command.Args[1], command.MaxOutput)}
	}
	return nil
}
