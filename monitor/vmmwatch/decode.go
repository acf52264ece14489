package vmmwatch

import (
	"fmt"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"amberlab/monitor/event"
)

const trapped = "which its seccomp filter refused"

// event describes a call whose end was seen.
func (a *bpfAnomaly) event(wasTrapped bool) event.Event {
	e := event.Event{
		Source: event.SourceHost, Kind: event.KindAnomaly, Op: "open", Syscall: event.SyscallName(false, int(a.Call)),
		Path: event.Text([]byte(unix.ByteSliceToString(a.Path.Text[:]))),
	}
	var details []string
	switch a.Call {
	case bpfCallCALL_EXECVE, bpfCallCALL_EXECVEAT:
		e.Op = "exec"
	case bpfCallCALL_SOCKET, bpfCallCALL_SOCKETPAIR:
		e.Op, details = "socket", []string{fmt.Sprint("of family ", a.Argument)}
	case bpfCallCALL_IO_URING_SETUP:
		e.Op = "syscall"
	case bpfCallCALL_OPEN, bpfCallCALL_OPENAT:
		if details = []string{"for reading"}; a.Argument&(unix.O_ACCMODE|unix.O_CREAT|unix.O_TRUNC) != 0 {
			details = []string{"for writing"}
		}
	}
	if wasTrapped {
		details = append(details, trapped)
	} else if a.Result < 0 {
		details = append(details, "which failed: "+syscall.Errno(-a.Result).Error())
	}
	e.Detail = strings.Join(details, ", ")
	return e
}

// trapEvent describes a call of which only seccomp's signal was seen.
func (a *bpfAnomaly) trapEvent() event.Event {
	e := event.Event{Source: event.SourceHost, Kind: event.KindAnomaly, Op: "syscall", Detail: trapped}
	if a.Argument == unix.AUDIT_ARCH_I386 {
		e.Arch = "i386"
	}
	e.Syscall = event.SyscallName(e.Arch != "", int(a.Call))
	return e
}
