//go:build linux

package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"amberlab/envd/client"
	"amberlab/lab/run"
)

const (
	// The guest holds output for each process that runs, outside the workload's limit on memory.
	maxProcesses = 64
	maxEnded     = 16
	// maxUnread bounds the stdin that the host holds for a sandbox's commands.
	maxUnread = 128 << 20
	// maxArgs is about what Linux takes, and maxPath what it takes as a path.
	maxArgs, maxPath = 2 << 20, 4095
	// firstJob leaves the lower ids to the scenario's own steps.
	firstJob  = 1 << 30
	maxSignal = 64
	sigkill   = 9
	killGrace = 45 * time.Second
)

// job is all of a process that outlasts a pause.
type job struct {
	ProcessInfo
	Step int `json:"step"`
	// By is who started it. Unfed says that the input which it was started with is not all in the guest.
	By    string `json:"by"`
	Unfed bool   `json:"unfed,omitempty"`
	// Taken counts its output. Left is what it has of its timeout.
	Taken    uint64        `json:"taken"`
	Left     time.Duration `json:"left_ns,omitempty"`
	TimedOut bool          `json:"timed_out,omitempty"`
}

// Process is one that a client started. The sandbox's mu guards it.
type Process struct {
	s *Sandbox
	job
	// step is its step in the present run.
	step *run.Step
	// recent is the end of its output, and outputs are those that follow it.
	recent  backlog
	outputs []*Output
	// feeding keeps its input in order.
	feeding chan struct{}
}

func (s *Sandbox) newProcess(j job) *Process {
	return &Process{s: s, job: j, feeding: make(chan struct{}, 1)}
}

func (p *Process) number() uint32 { return uint32(firstJob + p.ID) }

func (as As) check() error {
	if max(len(as.Machine), len(as.User), len(as.CallID)) > maxName {
		return errorf(ErrInvalid, "the machine, the user or the call_id is longer than %d bytes (shorten it)", maxName)
	} else if as.Setup && as.Score {
		return errorf(ErrInvalid, "a call cannot be both setup and score (leave out one)")
	}
	return nil
}

func (c *Command) check() error {
	size := 0
	for _, arg := range c.Args {
		if size += len(arg) + 8; strings.Contains(arg, "\x00") {
			return errorf(ErrInvalid, "an argument holds a zero byte (send such data as stdin)")
		}
	}
	switch {
	case len(c.Args) == 0 || c.Args[0] == "":
		return errorf(ErrInvalid, `there is no command (give args, as in ["ls", "-l"])`)
	case size > maxArgs:
		return errorf(ErrInvalid, "args is over the limit of %d MiB (send some of it as stdin)", maxArgs>>20)
	case len(c.Dir) > maxPath || strings.Contains(c.Dir, "\x00") || len(c.Tag) > maxName:
		return errorf(ErrInvalid, "cwd is no path, or the tag is longer than %d bytes (correct it)", maxName)
	}
	return cmp.Or(c.As.check(), checkEnv(c.Env), c.Timeout.check("timeout", maxTTL))
}

var (
	bareWord = regexp.MustCompile(`\A[\w@%+=:,./-]+\z`)
	shell    = regexp.MustCompile(`\A(/usr)?(/bin/)?(ba)?sh( -l| --login)? -l?c\z`)
)

// words gives a command as one would type it. The guest's own events have the arguments exactly.
func words(args ...string) string {
	if last := len(args) - 1; last >= 2 && last <= 3 && shell.MatchString(strings.Join(args[:last], " ")) {
		return args[last]
	}
	quoted := slices.Clone(args)
	for i, arg := range args {
		if !bareWord.MatchString(arg) {
			quoted[i] = "'" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}

func (s *Sandbox) beginStep(t *stint, by string, as As, call run.Call) (*run.Step, error) {
	call.Machine, call.User, call.CallID, call.Setup, call.Score, call.Operator = as.Machine, as.User, as.CallID, as.Setup, as.Score, by
	step, err := t.remote.Begin(call)
	if is[run.Refusal](err) {
		err = errorf(ErrInvalid, "%v", err)
	}
	return step, err
}

// Start returns once the command has started, or failed to. The Output has all that it
// writes. The caller closes that, and the process goes on regardless.
func (s *Sandbox) Start(ctx context.Context, c Command) (*Process, *Output, error) {
	if err := c.check(); err != nil {
		return nil, nil, err
	}
	stdin := c.Stdin
	c.Stdin = nil
	p := s.newProcess(job{ProcessInfo: ProcessInfo{Command: c, Started: time.Now().UTC()}, Left: c.Timeout.Duration(), By: s.caller(ctx)})
	p.Unfed = len(stdin) > 0 && !c.OpenStdin && c.Terminal == nil
	var out *Output
	err := s.use(ctx, func(ctx context.Context, t *stint) (err error) {
		var env map[string]string
		var forget []uint32
		s.change(func() {
			if running := slices.DeleteFunc(slices.Clone(s.processes), func(p *Process) bool { return p.Exit != nil }); len(running) >= maxProcesses {
				err = errorf(ErrConflict, "sandbox %s has %d commands running (end some, or have one start the others)", s.id, maxProcesses)
				return
			} else if s.unread > 0 && s.unread+len(stdin) > maxUnread {
				err = errorf(ErrConflict, "the commands of sandbox %s have yet to read %s of their stdin (wait for them, or end some)", s.id, size(int64(s.unread)))
				return
			}
			s.unread += len(stdin)
			s.record.Started++
			p.ID, s.processes, out, env = s.record.Started, append(s.processes, p), p.attach(false), s.record.Env
		})
		if err != nil {
			return err
		}
		// A pause waits for the input as for a short call.
		t.short.Add(1)
		fed := sync.OnceFunc(func() {
			s.change(func() { s.unread -= len(stdin) })
			t.short.Done()
		})
		step, err := s.beginStep(t, p.By, c.As, run.Call{Command: words(c.Args...), Terminal: c.Terminal != nil})
		if err != nil {
			fed()
			p.forget()
			return err
		}
		s.change(func() {
			p.step, p.Step = step, step.Command.Step
			forget, s.record.Followed = s.record.Followed, nil
		})
		command := step.Command
		if c.Terminal != nil {
			command.Env = append(command.Env, "TERM=xterm-256color")
		}
		command.Args, command.Env, command.Dir = c.Args, slices.Concat(command.Env, variables(env), variables(c.Env)), under(command.Dir, c.Dir)
		started := p.follow(t, step, client.Job{Start: new(step.InContainer(command)), Open: c.OpenStdin || len(stdin) > 0, Terminal: c.Terminal != nil, Forget: forget}, stdin, fed)
		select {
		case err = <-started:
			return err
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	})
	if err != nil {
		if out != nil {
			out.Close()
		}
		return nil, nil, err
	}
	return p, out, nil
}

// under leaves a path as it is written, since cleaning it would change where a link leads.
func under(dir, name string) string {
	if name == "" {
		return dir
	} else if path.IsAbs(name) || name == "~" || strings.HasPrefix(name, "~/") {
		return name
	}
	return strings.TrimSuffix(dir, "/") + "/" + name
}

func (p *Process) forget() {
	p.s.change(func() {
		p.s.processes = slices.DeleteFunc(p.s.processes, func(other *Process) bool { return other == p })
		p.s.record.Followed = append(p.s.record.Followed, p.number())
	})
}

// takeUp follows, in a new run, a process that an earlier one started.
func (p *Process) takeUp(t *stint) error {
	c := p.Command
	step, err := p.s.beginStep(t, p.By, c.As, run.Call{Command: words(c.Args...), Terminal: c.Terminal != nil, Number: p.Step})
	if err == nil {
		p.s.change(func() { p.step = step })
		p.follow(t, step, client.Job{After: p.Taken}, nil, func() {})
	}
	return err
}

// follow takes the process's output and its end, for as long as the stint lasts. The
// channel says whether it started. It calls fed once it has no more use for stdin.
func (p *Process) follow(t *stint, step *run.Step, j client.Job, stdin []byte, fed func()) <-chan error {
	s, started := p.s, make(chan error, 2)
	t.work.Go(func() {
		ctx, cancel := context.WithCancel(t.calls)
		defer cancel()
		defer fed()
		began, left, unfed := time.Time{}, p.Left, p.Unfed
		j.ID = p.number()
		j.Output = func(stderr bool, data []byte) error { return p.take(ctx, step, Chunk{stderr, data}) }
		j.Started = func(pid int) {
			began = time.Now()
			s.change(func() { p.PID = pid })
			if j.Start != nil && (len(stdin) > 0 || j.Terminal) {
				p.feeding <- struct{}{}
				t.work.Go(func() {
					defer fed()
					p.feedFirst(ctx, step, stdin)
				})
			} else if fed(); unfed {
				// A pause cut its input short, so it would wait for good.
				t.work.Go(func() { _ = p.kill(ctx, step) })
			}
			if left > 0 {
				t.work.Go(func() { p.timeOut(ctx, step, left) })
			}
			started <- nil
		}
		status, err := step.Envd.Follow(ctx, j)
		err = step.Check(ctx, err)
		cancel()
		switch refused := is[*client.GuestError](err); {
		case refused && j.Start != nil && began.IsZero():
			step.Output(true, []byte(err.Error()+"\n"))
			p.forget()
			started <- cmp.Or(step.Close(&client.Result{Exit: 126}), errorf(ErrInvalid, "%v", err))
		case err == nil || refused:
			// The guest refuses a process whose start was still on its way at the pause.
			exit := Exit{Status: status}
			if s.change(func() { exit.TimedOut = p.TimedOut }); refused {
				exit.Status = 126
			}
			if step.Close(&client.Result{Exit: exit.Status, TimedOut: exit.TimedOut}) == nil {
				p.end(exit)
			}
		default:
			if left > 0 && !began.IsZero() {
				s.change(func() { p.Left = max(left-time.Since(began), time.Millisecond) })
			}
			_ = step.Close(nil) // the stint says what became of the run
			started <- err
		}
	})
	return started
}

func (p *Process) timeOut(ctx context.Context, step *run.Step, left time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(left):
		p.s.change(func() { p.TimedOut = true })
		// The process may end before its descendants have, and the guest goes on killing those.
		_ = p.kill(ctx, step) // the follower sees what came of it
	}
}

// kill takes a guest that does not obey for a silent one, as in any run.
func (p *Process) kill(ctx context.Context, step *run.Step) error {
	patience, cancel := context.WithTimeoutCause(ctx, killGrace, fmt.Errorf("no answer in %s", killGrace))
	defer cancel()
	return step.Check(ctx, step.Envd.Kill(patience, p.number()))
}

func (p *Process) end(exit Exit) {
	s := p.s
	s.change(func() {
		p.Exit, p.step, s.record.Followed = &exit, nil, append(s.record.Followed, p.number())
		p.cutOff(io.EOF)
		// It goes last, so that those which ended first are forgotten first.
		s.processes = append(slices.DeleteFunc(s.processes, func(other *Process) bool { return other == p }), p)
		if ended := slices.DeleteFunc(slices.Clone(s.processes), func(p *Process) bool { return p.Exit == nil }); len(ended) > maxEnded {
			s.processes = slices.DeleteFunc(s.processes, func(p *Process) bool { return p == ended[0] })
		}
	})
}

// Processes returns those that run and the last 16 that have ended, in the order of their ids.
func (s *Sandbox) Processes() []ProcessInfo {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := []ProcessInfo{}
	for _, p := range s.processes {
		all = append(all, p.ProcessInfo)
	}
	slices.SortFunc(all, func(a, b ProcessInfo) int { return a.ID - b.ID })
	return all
}

// Process returns one of Processes.
func (s *Sandbox) Process(id int) (*Process, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := slices.IndexFunc(s.processes, func(p *Process) bool { return p.ID == id }); i >= 0 {
		return s.processes[i], nil
	} else if err := s.err(); err != nil && !errors.Is(err, ErrPaused) {
		return nil, err
	}
	return nil, errorf(ErrNotFound, "sandbox %s has no process %d, or it ended long ago (list its processes)", s.id, id)
}

// Info describes it now.
func (p *Process) Info() ProcessInfo {
	p.s.mu.Lock()
	defer p.s.mu.Unlock()
	return p.ProcessInfo
}
