//go:build linux

// Package keeper is PID 1 of a jail: this same program, diverted by an init function.
//
// It imports only syscall, so that Go runs that function before nearly every other.
// The rest of the program's would cost each jail 8 MiB, and its start a processor.
package keeper

import "syscall"

const (
	// Name is a keeper's in a list of processes.
	Name = "amberlab-keeper"
	// Variable diverts a PID 1 that has it in its environment.
	Variable = "AMBERLAB_KEEPER"
	// patience is how many seconds a guest may run after its supervisor's last heartbeat.
	patience = 3
)

func init() {
	if _, set := syscall.Getenv(Variable); set && syscall.Getpid() == 1 {
		keep()
		syscall.Exit(0)
	}
}

// keep is the keeper's whole life. When it returns, the kernel kills everything
// else in the namespace. A parent-death signal could not do this, because a
// change of user clears it.
func keep() {
	stopped := false
	beats := make([]byte, 64)
	for {
		var stdin syscall.FdSet
		stdin.Bits[0] = 1
		n, err := syscall.Select(1, &stdin, nil, nil, &syscall.Timeval{Sec: patience})
		switch {
		case err == syscall.EINTR:
		case err != nil:
			return
		case n == 0:
			// As PID 1 of a namespace, -1 reaches only the jail.
			stopped = true
			_ = syscall.Kill(-1, syscall.SIGSTOP)
		default:
			if n, _ := syscall.Read(0, beats); n <= 0 {
				return
			}
			if stopped {
				stopped = false
				_ = syscall.Kill(-1, syscall.SIGCONT)
			}
		}
	}
}
