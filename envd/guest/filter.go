package guest

import (
	"errors"
	"fmt"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"amberlab/monitor/event"
	"amberlab/monitor/sensor"
)

// filter fails the system calls that rules forbid, which BPF cannot do in this
// kernel. seccomp asks envd about each, so that the answer can change.
type filter struct {
	enforced atomic.Bool
	lifted   atomic.Pointer[[event.MaxTripwires]bool]
}

// abiCall is the start of the kernel's struct seccomp_data.
type abiCall struct{ Number, Arch uint32 }

// install puts the filter on the thread that starts the workload's commands.
func (f *filter) install(starter *thread, tripwires []event.Tripwire) error {
	wired := map[abiCall][]int{} // to the numbers of its tripwires
	for at, t := range tripwires {
		if t.Syscall == "" || !t.Hold && !t.Deny {
			continue
		}
		amd64, i386 := event.SyscallNumbers(t.Syscall)
		for arch, numbers := range map[uint32][]int{unix.AUDIT_ARCH_X86_64: amd64, unix.AUDIT_ARCH_I386: i386} {
			for _, number := range numbers {
				call := abiCall{uint32(number), arch}
				wired[call] = append(wired[call], at)
			}
		}
	}
	if len(wired) == 0 {
		return nil
	}
	const load, equal, give = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, unix.BPF_RET | unix.BPF_K
	var code []unix.SockFilter
	for call := range wired {
		code = append(code, []unix.SockFilter{
			{Code: load, K: uint32(unsafe.Offsetof(call.Arch))}, {Code: equal, K: call.Arch, Jf: 3},
			{Code: load, K: uint32(unsafe.Offsetof(call.Number))}, {Code: equal, K: call.Number, Jf: 1},
			{Code: give, K: unix.SECCOMP_RET_USER_NOTIF},
		}...)
	}
	code = append(code, unix.SockFilter{Code: give, K: unix.SECCOMP_RET_ALLOW})
	return starter.do(func() error {
		program := unix.SockFprog{Len: uint16(len(code)), Filter: &code[0]}
		listener, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, uintptr(unsafe.Pointer(&program)))
		if errno != 0 {
			return fmt.Errorf("forbid system calls: %w", errno)
		}
		go f.answer(listener, wired, tripwires)
		return nil
	})
}

func (f *filter) answer(listener uintptr, wired map[abiCall][]int, tripwires []event.Tripwire) {
	for {
		var question struct {
			ID            uint64
			Thread, Flags uint32
			Call          abiCall
			_             [7]uint64
		}
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, listener, unix.SECCOMP_IOCTL_NOTIF_RECV, uintptr(unsafe.Pointer(&question))); errno != 0 {
			if errors.Is(errno, unix.EINTR) || errors.Is(errno, unix.ENOENT) {
				continue
			}
			panic(fmt.Errorf("hear of a forbidden call: %w", errno))
		}
		answer := struct {
			ID    uint64
			_     int64
			Error int32
			Flags uint32
		}{ID: question.ID}
		var hold, deny bool
		lifted := f.lifted.Load()
		for _, number := range wired[question.Call] {
			hold = hold || tripwires[number].Hold && (lifted == nil || !lifted[number])
			deny = deny || tripwires[number].Deny
		}
		switch {
		case !f.enforced.Load(), !hold && !deny, inEnvd(question.Thread):
			answer.Flags = unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE
		case hold:
			answer.Error = -int32(sensor.ErrHeld)
		default:
			answer.Error = -int32(unix.EPERM)
		}
		// It fails only if a signal has taken the caller out of the call.
		_, _, _ = unix.Syscall(unix.SYS_IOCTL, listener, unix.SECCOMP_IOCTL_NOTIF_SEND, uintptr(unsafe.Pointer(&answer)))
	}
}

// inEnvd reports whether a thread is envd's, or a command's before its exec.
func inEnvd(thread uint32) bool {
	const sameMemory = 1 // KCMP_VM
	order, _, errno := unix.Syscall6(unix.SYS_KCMP, 1, uintptr(thread), sameMemory, 0, 0, 0)
	return errno == 0 && order == 0
}
