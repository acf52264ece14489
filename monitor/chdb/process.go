package chdb

import (
	"errors"
	"fmt"
	"net"
	"net/rpc"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// ErrGone marks a call that failed because the engine's process has ended.
var ErrGone = errors.New("the ClickHouse engine exited")

// Process is the engine in a confined child process. It is safe for concurrent use.
type Process struct {
	// Unconfined, if not nil, says which part of the confinement the host did not
	// allow. The engine must then be given no SQL that is not trusted.
	Unconfined error

	child  *os.Process
	client *rpc.Client
	exited chan struct{}
}

// Start runs the engine that Install put in dir, on the folder data, once no
// other engine uses that. config is ClickHouse's XML, in which $SELF stands for
// its own path. The engine ends with Kill, or with this process.
func Start(dir string, data *os.File, config string) (*Process, error) {
	return spawn(dir, data, Launch{Config: config})
}

func spawn(dir string, data *os.File, launch Launch) (p *Process, err error) {
	if err := Require(dir); err != nil {
		return nil, err
	}
	if launch.Dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "engine"), os.NewFile(uintptr(pair[1]), "engine")
	defer ours.Close()
	launch.Root = os.Geteuid() == 0
	cmd, err := startChild(theirs, data, !launch.Root)
	if err != nil && !launch.Root { // the host may forbid user namespaces
		cmd, err = startChild(theirs, data, false)
	}
	if theirs.Close(); err != nil {
		return nil, fmt.Errorf("start the ClickHouse engine: %w", err)
	}
	conn, err := net.FileConn(ours)
	if err != nil {
		return nil, errors.Join(err, cmd.Process.Kill(), cmd.Wait())
	}
	p = &Process{child: cmd.Process, client: rpc.NewClient(conn), exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // it has said why on stderr
		p.client.Close()
		close(p.exited)
	}()
	var unconfined string
	if err := p.call("Launch", launch, &unconfined); err != nil {
		p.Kill()
		return nil, err
	}
	if unconfined != "" {
		p.Unconfined = errors.New(unconfined)
	}
	return p, nil
}

func startChild(socket, data *os.File, userNamespace bool) (*exec.Cmd, error) {
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{childName}, Dir: "/",
		// Our own environment may hold secrets.
		Env:    []string{"TZ=UTC"},
		Stderr: os.Stderr, ExtraFiles: []*os.File{socket, data},
	}
	if userNamespace {
		cmd.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:  unix.CLONE_NEWUSER,
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
		}
	}
	return cmd, cmd.Start()
}

func (p *Process) call(method string, in, out any) error {
	err := p.client.Call("Engine."+method, in, out)
	switch refusal, refused := errors.AsType[rpc.ServerError](err); {
	case err == nil:
		return nil
	case !refused:
		p.Kill()
		return fmt.Errorf("%w: %w", ErrGone, err)
	case string(refusal) == ErrTooLarge.Error():
		return ErrTooLarge
	}
	return err
}

// Kill ends the engine and waits for that. All that it has stored survives.
func (p *Process) Kill() {
	_ = p.child.Kill() // it may have exited
	<-p.exited
}

// Exited is closed once the engine has ended.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Memory returns the bytes that the engine holds in RAM, or 0 if that is unknown.
func (p *Process) Memory() int64 {
	var size, resident int64
	if text, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", p.child.Pid)); err == nil {
		_, _ = fmt.Sscan(string(text), &size, &resident)
	}
	return resident * int64(os.Getpagesize())
}

// Session is a Conn in a Process. It is not safe for concurrent use.
type Session struct {
	// MaxResult is the most bytes that Query returns, or 0 for no limit.
	MaxResult int

	process *Process
	id      uint64
}

// Connect opens a session. Each setting has the form --NAME=VALUE.
func (p *Process) Connect(settings ...string) (*Session, error) {
	s := &Session{process: p}
	return s, p.call("Connect", settings, &s.id)
}

// Query is Conn.Query.
func (s *Session) Query(sql []byte, format string) (result []byte, err error) {
	err = s.process.call("Query", Call{Session: s.id, SQL: sql, Format: format, MaxResult: s.MaxResult}, &result)
	return result, err
}

// Insert is Conn.Insert.
func (s *Session) Insert(sql, format string, data []byte) error {
	return s.process.call("Insert", Call{Session: s.id, SQL: []byte(sql), Format: format, Data: data}, new(bool))
}

// Classify is Conn.Classify.
func (s *Session) Classify(sql []byte) (class Class, err error) {
	err = s.process.call("Classify", Call{Session: s.id, SQL: sql}, &class)
	return class, err
}

// Close ends the session.
func (s *Session) Close() {
	_ = s.process.call("Close", s.id, new(bool)) // an engine that is gone has no sessions
}
