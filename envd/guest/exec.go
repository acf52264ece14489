package guest

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"amberlab/envd/wire"
	"amberlab/monitor/sensor"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

func (s *server) exec(call *call, request *wire.Exec) (wire.Reply, error) {
	if len(request.Args) == 0 {
		return wire.Reply{}, errors.New("no command given")
	}
	who, err := lookUpAccount(request.User)
	if err != nil {
		return wire.Reply{}, err
	}
	parent := delegatedGroup
	if request.Investigator {
		parent = investigatorGroup
	}
	group, err := s.cgroups.open(parent, request.ID)
	if err != nil {
		return wire.Reply{}, err
	}
	defer s.cgroups.release(request.ID)
	defer group.Close()
	pipes, err := newPipes(who)
	if err != nil {
		return wire.Reply{}, err
	}

	pid, ended, err := s.spawn(request, who, group, pipes)
	_ = call.send(wire.FrameStarted, wire.NewBatch(uint64(pid))) // a command outlives the session that started it
	if err != nil {
		pipes.close()
		// As in a shell, a command that cannot start is its own failure, not envd's.
		reply := wire.Reply{Exit: 126}
		if errors.Is(err, fs.ErrNotExist) {
			reply.Exit = 127
		}
		return reply, call.send(wire.FrameStderr, fmt.Appendf(nil, "%.200s: %.400s\n", request.Args[0], err))
	}
	pipes.closeChildEnds()

	go func() {
		// Input that was cut short must not look complete to the command.
		if _, err := io.Copy(pipes.stdin, call); !errors.Is(err, errAbandoned) {
			_ = pipes.stdin.Close()
		}
		// Unread input is taken all the same, so that the host never blocks on it.
		_, _ = io.Copy(io.Discard, call)
	}()
	stdout := forward(pipes.stdout, call, wire.FrameStdout, request.MaxOutput)
	stderr := forward(pipes.stderr, call, wire.FrameStderr, request.MaxOutput)
	status := <-ended
	_ = pipes.stdin.Close()
	return wire.Reply{Exit: sensor.ExitStatus(status), StdoutCut: stdout.finish(), StderrCut: stderr.finish()}, nil
}

func (s *server) kill(id uint32) error {
	if id == 0 {
		s.cgroups.freeze()
	}
	if err := s.sensor.Sync(false); err != nil {
		return err
	}
	if s.tripped.Load() && s.cgroups.inWorkload(id) {
		return nil
	}
	return s.cgroups.kill(id)
}

func (s *server) spawn(request *wire.Exec, who account, group *os.File, pipes *pipes) (int, <-chan syscall.WaitStatus, error) {
	args := make([]string, len(request.Args))
	for i, arg := range request.Args {
		args[i] = string(arg)
	}
	env := environment(who, slices.Concat(s.imageEnv(), request.Env))
	dir := expand(request.Dir, who.home)
	if dir == "" {
		dir = "/"
	}
	if _, err := os.Stat(dir); err != nil {
		return 0, nil, fmt.Errorf("cannot start in %s: %s", dir, errors.Unwrap(err).Error())
	}
	program := self
	if !request.Builtin {
		var err error
		if program, args, err = findCommand(args, env); err != nil {
			return 0, nil, err
		}
	}
	starter, announce := s.workload, func() error { return s.sensor.Attribute(sensor.OriginOf(request.Phase, request.Step)) }
	if request.Investigator {
		starter, announce = s.investigator, func() error { return s.sensor.Exempt(syscall.Gettid()) }
	}
	return s.children.start(starter, announce, program, args, &syscall.ProcAttr{
		Dir: dir, Env: env,
		Files: []uintptr{pipes.child[0].Fd(), pipes.child[1].Fd(), pipes.child[2].Fd()},
		Sys:   &syscall.SysProcAttr{Setsid: true, Credential: &who.Credential, UseCgroupFD: true, CgroupFD: int(group.Fd())},
	})
}

// environment returns a login's variables with extra laid over them.
func environment(who account, extra []string) []string {
	env := []string{"PATH=" + defaultPath, "HOME=" + who.home, "USER=" + who.name, "LOGNAME=" + who.name, "SHELL=" + loginShell(), "LANG=C.UTF-8"}
	for _, variable := range extra {
		name, _, _ := strings.Cut(variable, "=")
		env = append(slices.DeleteFunc(env, func(v string) bool { return strings.HasPrefix(v, name+"=") }), variable)
	}
	return env
}

func findProgram(name string, env []string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	for _, variable := range env {
		if path, ok := strings.CutPrefix(variable, "PATH="); ok {
			for _, dir := range filepath.SplitList(path) {
				candidate := filepath.Join(dir, name)
				if info, err := os.Stat(candidate); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
					return candidate, nil
				}
			}
		}
	}
	return "", fmt.Errorf("command not found: %w", syscall.ENOENT)
}
