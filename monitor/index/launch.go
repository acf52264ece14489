package index

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"amberlab/monitor/chdb"
)

const (
	niceness = 10
	maxLog   = 1 << 20
	// helloWithin bounds what Start can cost a run.
	helloWithin = time.Second
)

// Start starts the indexer in the background, unless one is running, and does
// not wait for it. One that has other settings is replaced. Query does not need Start.
func Start(c Config) error {
	if err := c.refresh(); err != nil {
		return err
	}
	if conn, err := dial(c.folder()); err == nil {
		ctx, cancel := context.WithTimeout(context.Background(), helloWithin)
		defer cancel()
		if _, err := exchange(ctx, conn, c.stamp(request{Hello: true})); err == nil || ctx.Err() != nil {
			return nil //nolint:nilerr // one that is too busy to answer is there all the same
		}
		// It is on its way out.
		for held := true; held && ctx.Err() == nil; time.Sleep(retryEvery) {
			held, _ = locked(filepath.Join(c.folder(), logName)) // launch says what is wrong
		}
	}
	_, err := launch(c)
	return err
}

// launch returns a channel for the new process's exit, or nil if an earlier
// process is still there.
func launch(c Config) (exited <-chan error, err error) {
	defer func() {
		if errors.Is(err, fs.ErrPermission) {
			err = fmt.Errorf("%w (run as the owner of %s)", err, filepath.Dir(c.Dir))
		}
		if err != nil {
			err = fmt.Errorf("start the indexer: %w", err)
		}
	}()
	if len(c.Command) == 0 {
		return nil, errors.New("no command is configured")
	}
	if c.DSN == "" {
		err = chdb.Require(c.Engine)
	} else {
		err = c.DSN.Check()
	}
	if err != nil {
		return nil, err
	}
	if err := errors.Join(makeFolder(c.Dir), makeFolder(c.folder())); err != nil {
		return nil, err
	}
	log, err := os.OpenFile(filepath.Join(c.folder(), logName), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	// The child inherits this lock with its stderr, and so holds it from before
	// its first instruction until its death. Many callers at once start one
	// process, and Stop sees an indexer that has not reached Serve yet.
	if free, err := tryLock(log); !free {
		return nil, err
	}
	trimLog(log.Name())

	settings, err := json.Marshal(c.Settings)
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(c.Command[0], c.Command[1:]...)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.Env = append(os.Environ(), settingsVariable+"="+string(settings))
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	// A nil entry is closed in the child. Otherwise the indexer would keep open
	// what our own parent left us, such as a pipe that someone is waiting on.
	cmd.ExtraFiles = make([]*os.File, max(0, lastInherited()-2))
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	lowerPriority(cmd.Process.Pid)
	done := make(chan error, 1)
	go func() { done <- cmd.Wait() }()
	return done, nil
}

// lastInherited returns the highest descriptor that would survive an exec.
func lastInherited() int {
	last := 0
	entries, _ := os.ReadDir("/proc/self/fd") // without /proc, the socket fails more clearly
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && flags&unix.FD_CLOEXEC == 0 {
			last = max(last, fd)
		}
	}
	return last
}

// lowerPriority keeps the leader of a new session from starving a run. It is
// best effort: the process may have exited, or be lower already.
func lowerPriority(pid int) {
	// Niceness is per thread, and only a group reaches them all.
	_ = unix.Setpriority(unix.PRIO_PGRP, pid, niceness)
	// With autogroups, sessions compete as equals whatever their threads' niceness.
	_ = os.WriteFile(fmt.Sprintf("/proc/%d/autogroup", pid), []byte(strconv.Itoa(niceness)), 0)
}

// trimLog empties a log that has grown too large. Its writers append.
func trimLog(path string) {
	if info, err := os.Stat(path); err == nil && info.Size() > maxLog {
		_ = os.Truncate(path, 0) // tried again at the next poll
	}
}

// tail returns the last lines of a log, or why it cannot.
func tail(path string) string {
	text, err := os.ReadFile(path)
	if err != nil {
		return err.Error()
	}
	lines := bytes.Split(bytes.TrimSpace(text[max(0, len(text)-2000):]), []byte("\n"))
	return string(bytes.Join(lines[max(0, len(lines)-3):], []byte("\n")))
}
