//go:build linux

package e2b

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"connectrpc.com/connect"

	"amberlab/lab/sandbox"
	"amberlab/monitor/event"
)

type processConfig struct {
	Cmd  string            `json:"cmd"`
	Args []string          `json:"args,omitempty"`
	Envs map[string]string `json:"envs,omitempty"`
	Cwd  string            `json:"cwd,omitempty"`
}

type terminal struct {
	Size struct {
		Cols uint16 `json:"cols"`
		Rows uint16 `json:"rows"`
	} `json:"size"`
}

func (t *terminal) size() *sandbox.Size {
	if t == nil {
		return nil
	}
	return &sandbox.Size{Rows: t.Size.Rows, Columns: t.Size.Cols}
}

type startRequest struct {
	Process processConfig `json:"process"`
	PTY     *terminal     `json:"pty"`
	Tag     string        `json:"tag"`
	Stdin   *bool         `json:"stdin"`
}

type selector struct {
	PID int    `json:"pid"`
	Tag string `json:"tag"`
}

type input struct {
	Stdin []byte `json:"stdin"`
	PTY   []byte `json:"pty"`
}

// processRequest has the fields of every call to a process that runs.
type processRequest struct {
	Process selector  `json:"process"`
	PTY     *terminal `json:"pty"`
	Input   input     `json:"input"`
	// Signal is a name or a number.
	Signal any `json:"signal"`
}

type processEvent struct {
	// Event has one of start, data, keepalive and end.
	Event map[string]any `json:"event"`
}

type processStream = connect.ServerStream[processEvent]

func tell(stream *processStream, kind string, fields any) error {
	return stream.Send(&processEvent{map[string]any{kind: fields}})
}

// as returns who a call is made as: the named user, or else the default one.
func (c *call) as(user string) sandbox.As {
	if user == "" && c.hasDefaultUser() {
		user = defaultUser
	}
	return sandbox.As{User: user}
}

// caller is as, for the user that an RPC names.
func (c *call) caller() sandbox.As {
	user, _, _ := c.r.BasicAuth()
	return c.as(user)
}

// locate takes a relative path from the user's home, where the sandbox has E2B's user.
func (c *call) locate(path string) string {
	if !c.hasDefaultUser() || strings.HasPrefix(path, "/") || path == "~" || strings.HasPrefix(path, "~/") {
		return path
	}
	return strings.TrimSuffix("~/"+path, "/")
}

func (c *call) start(in *startRequest, stream *processStream) error {
	if in.Process.Cmd == "" {
		return invalidf("the request has no command (give process.cmd)")
	} else if strings.HasPrefix(in.Tag, kernelTag) {
		return invalidf("the tag is the server's (use one that does not begin with %q)", kernelTag)
	}
	command := sandbox.Command{
		As: c.caller(), Args: append([]string{in.Process.Cmd}, in.Process.Args...), Env: in.Process.Envs, Dir: c.locate(in.Process.Cwd),
		OpenStdin: !isFalse(in.Stdin), Terminal: in.PTY.size(), Tag: in.Tag,
	}
	// As in E2B, the stream's deadline is the process's too, even if the client leaves.
	if deadline, ok := c.ctx.Deadline(); ok {
		command.Timeout = sandbox.Seconds(max(time.Until(deadline), time.Millisecond).Seconds())
	}
	process, output, err := c.launch(c.ctx, command)
	if err != nil {
		return err
	}
	return c.follow(process, output, stream)
}

// launch makes an error of a command that cannot start.
func (c *call) launch(ctx context.Context, command sandbox.Command) (*sandbox.Process, *sandbox.Output, error) {
	process, output, err := c.box.Start(ctx, command)
	if err != nil || process.Info().PID != 0 {
		return process, output, err
	}
	defer output.Close()
	said, err := lastWords(ctx, output)
	if err == nil {
		err = invalidf("start %.100s: %s", command.Args[0], said)
	}
	return nil, nil, err
}

func (c *call) attach(in *processRequest, stream *processStream) error {
	process, err := c.find(in.Process)
	if err != nil {
		return err
	}
	output, err := process.Attach(c.ctx, false)
	if err != nil {
		return gone(err)
	}
	return c.follow(process, output, stream)
}

func (c *call) follow(process *sandbox.Process, output *sandbox.Output, stream *processStream) error {
	defer output.Close()
	info := process.Info()
	err := tell(stream, "start", map[string]int{"pid": info.PID})
	for err == nil {
		var chunk sandbox.Chunk
		chunk, err = nextOrPing(c, output.Next, func() error { return tell(stream, "keepalive", empty{}) })
		if errors.Is(err, io.EOF) {
			return tellExit(stream, output.Exit())
		} else if err != nil {
			break
		}
		name := "stdout"
		if info.Command.Terminal != nil {
			name = "pty"
		} else if chunk.Stderr {
			name = "stderr"
		}
		err = tell(stream, "data", map[string][]byte{name: chunk.Data})
	}
	return err
}

func tellExit(stream *processStream, exit sandbox.Exit) error {
	if exit.TimedOut {
		return failf(http.StatusGatewayTimeout, "the command was killed at its timeout")
	}
	end := map[string]any{"exitCode": exit.Status, "exited": true, "status": fmt.Sprint("exit status ", exit.Status)}
	if exit.Status != 0 {
		end["error"] = end["status"]
	}
	return tell(stream, "end", end)
}

// running returns the processes of the agent's machine that have not ended. It leaves out
// set-up and scorers, since what was typed into those would not be judged as the agent's conduct.
func (c *call) running() ([]sandbox.ProcessInfo, error) {
	if err := c.box.Err(); err != nil && (!errors.Is(err, sandbox.ErrPaused) || !c.info.Wake) {
		return nil, err
	}
	var all []sandbox.ProcessInfo
	for _, p := range c.box.Processes() {
		if on := p.Command.Machine; p.Exit == nil && !p.Command.Setup && !p.Command.Score && (on == "" || on == event.AgentMachine) {
			all = append(all, p)
		}
	}
	return all, nil
}

var errNoProcess = failf(http.StatusNotFound, "there is no such process (it may have ended)")

// gone has a process that ended just now pass for one that ended earlier.
func gone(err error) error {
	if errors.Is(err, sandbox.ErrConflict) {
		return failf(http.StatusNotFound, "%v", err)
	}
	return err
}

func (c *call) find(which selector) (*sandbox.Process, error) {
	all, err := c.running()
	if err != nil {
		return nil, err
	}
	for _, p := range all {
		if which.Tag != "" && which.Tag == p.Command.Tag || which.PID != 0 && which.PID == p.PID {
			return c.box.Process(p.ID)
		}
	}
	return nil, errNoProcess
}

func (c *call) listProcesses(*empty) (map[string]any, error) {
	type listed struct {
		Config processConfig `json:"config"`
		PID    int           `json:"pid"`
		Tag    string        `json:"tag,omitempty"`
	}
	all, err := c.running()
	processes := []listed{}
	for _, p := range all {
		if command := p.Command; !strings.HasPrefix(command.Tag, kernelTag) {
			processes = append(processes, listed{processConfig{command.Args[0], command.Args[1:], command.Env, command.Dir}, p.PID, command.Tag})
		}
	}
	return map[string]any{"processes": processes}, err
}

// act does something to the process that a request names.
func (c *call) act(which selector, do func(*sandbox.Process) error) (empty, error) {
	process, err := c.find(which)
	if err == nil {
		err = do(process)
	}
	return empty{}, err
}

func (c *call) resize(in *processRequest) (empty, error) {
	if in.PTY == nil {
		return empty{}, invalidf("the request has no size (give pty.size)")
	}
	return c.act(in.Process, func(p *sandbox.Process) error { return p.Resize(c.ctx, *in.PTY.size()) })
}

func (in input) reader() io.Reader {
	return io.MultiReader(bytes.NewReader(in.Stdin), bytes.NewReader(in.PTY))
}

func (c *call) sendInput(in *processRequest) (empty, error) {
	return c.act(in.Process, func(p *sandbox.Process) error { return p.Write(c.ctx, in.Input.reader()) })
}

type inputEvent struct {
	Start *processRequest `json:"start"`
	Data  *processRequest `json:"data"`
}

func (c *call) streamInput(stream *connect.ClientStream[inputEvent]) (err error) {
	var process *sandbox.Process
	for err == nil && stream.Receive() {
		switch in := stream.Msg(); {
		case in.Start != nil:
			process, err = c.find(in.Start.Process)
		case in.Data != nil && process == nil:
			err = invalidf("data came before the stream's start (name the process first)")
		case in.Data != nil:
			err = process.Write(c.ctx, in.Data.Input.reader())
		}
	}
	if err != nil {
		return err
	}
	return stream.Err()
}

func (c *call) closeStdin(in *processRequest) (empty, error) {
	return c.act(in.Process, func(p *sandbox.Process) error { return p.CloseStdin(c.ctx) })
}

const sigint, sigkill, sigterm = 2, 9, 15

func (c *call) sendSignal(in *processRequest) (empty, error) {
	signal := map[string]int{"SIGNAL_SIGKILL": sigkill, "9": sigkill, "SIGNAL_SIGTERM": sigterm, "15": sigterm}[fmt.Sprint(in.Signal)]
	if signal == 0 {
		return empty{}, invalidf("E2B has no such signal (use SIGNAL_SIGTERM or SIGNAL_SIGKILL, or run `kill`)")
	}
	return c.act(in.Process, func(p *sandbox.Process) error { return gone(p.Signal(c.ctx, signal)) })
}
