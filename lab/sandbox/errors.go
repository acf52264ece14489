package sandbox

import (
	"errors"
	"fmt"
	"io/fs"

	"amberlab/monitor/event"
)

// The kinds of error, for errors.Is. Each comes with a message that has the cause and a remedy.
var (
	// ErrInvalid is a request that cannot be met as it is written, and ErrBadScenario one whose scenario is at fault.
	ErrInvalid     = errors.New("invalid request")
	ErrBadScenario = errors.New("bad scenario")
	// ErrPolicy is a request for more than the operator's policy grants.
	ErrPolicy = errors.New("refused by policy")
	// ErrNotFound is a sandbox or a process that is not there, or is another's.
	ErrNotFound = errors.New("not found")
	// ErrQuota says that the key has too many sandboxes, and ErrFull that the host has.
	ErrQuota = errors.New("over quota")
	ErrFull  = errors.New("the host is full")
	// ErrPaused and ErrEnded say that the sandbox is in that state. For Frozen there is FrozenError.
	ErrPaused = errors.New("paused")
	ErrEnded  = errors.New("ended")
	// ErrConflict is a call that does not fit another state, such as a copy of a running sandbox.
	ErrConflict = errors.New("conflict")
	// ErrPortClosed says that nothing in the guest listens there.
	ErrPortClosed = errors.New("port closed")
	// ErrStopping says that the host is closing.
	ErrStopping = errors.New("stopping")
)

type kindError struct {
	kind    error
	message string
}

func (e kindError) Error() string { return e.message }

func (e kindError) Unwrap() error { return e.kind }

func errorf(kind error, format string, args ...any) error {
	return kindError{kind, fmt.Sprintf(format, args...)}
}

// FrozenError ends every call to a sandbox that a rule or an operator has frozen.
// Its machines are stopped by then, though its run may not be sealed yet.
type FrozenError struct {
	// Info has the run's id and the findings.
	Info Info
	// Finding is the one that froze it.
	Finding event.Finding
}

func (e *FrozenError) Error() string {
	return fmt.Sprintf("sandbox %s was frozen by %s: %s (see `amberlab show %s`)", e.Info.ID, e.Finding.Rule, event.Printable(e.Finding.Message), e.Info.Run)
}

// FileError is the guest's refusal of an operation on a file.
type FileError struct {
	// Errno is a name such as ENOENT, EACCES, EISDIR, ENOTDIR, EEXIST or ENOSPC. It is
	// EFBIG for a file over the reader's limit.
	Errno   string
	Message string
}

func (e *FileError) Error() string { return event.Printable(e.Message) }

// Is matches fs.ErrNotExist, fs.ErrExist and fs.ErrPermission.
func (e *FileError) Is(target error) bool {
	return target == map[string]error{"ENOENT": fs.ErrNotExist, "EEXIST": fs.ErrExist, "EACCES": fs.ErrPermission, "EPERM": fs.ErrPermission}[e.Errno]
}
