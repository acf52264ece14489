package guest

import (
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"amberlab/envd/wire"
	"amberlab/monitor/sensor"
)

// terminal is the builtin of that name.
func terminal(args []string) (exit int) {
	program, args, missing := findCommand(args, os.Environ())
	command := &exec.Cmd{Path: program, Args: args, Err: missing}
	// This process stands for the command, to whoever signals it.
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2)
	_, first, _ := wire.ReadFrame(os.Stdin, wire.MaxFrame) // without one, it has no size
	master, err := pty.StartWithSize(command, sizeOf(first))
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 127
	}
	go func() {
		for s := range signals {
			_ = command.Process.Signal(s)
		}
	}()
	go func() {
		for {
			t, payload, err := wire.ReadFrame(os.Stdin, wire.MaxFrame)
			switch {
			case err != nil:
				_ = command.Process.Signal(syscall.SIGHUP)
				return
			case t == wire.TerminalSize:
				_ = pty.Setsize(master, sizeOf(payload))
			default:
				_, _ = master.Write(payload)
			}
		}
	}()
	ended := make(chan struct{})
	go func() {
		_ = command.Wait()
		close(ended)
	}()
	show(master, ended)
	<-ended
	return sensor.ExitStatus(command.ProcessState.Sys().(syscall.WaitStatus))
}

func sizeOf(payload []byte) *pty.Winsize {
	if len(payload) != 4 {
		return &pty.Winsize{}
	}
	return &pty.Winsize{Rows: binary.BigEndian.Uint16(payload), Cols: binary.BigEndian.Uint16(payload[2:])}
}

// show copies a terminal's output until its command has ended, and then what it
// had left there. A background job may hold the terminal, and write to it, for good.
func show(master *os.File, ended <-chan struct{}) {
	const pollMS = 50
	buffer := make([]byte, wire.ChunkSize)
	for room := wire.MaxFrame; room > 0; {
		over := false
		select {
		case <-ended:
			over = true
		default:
		}
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(master.Fd()), Events: unix.POLLIN}}, pollMS)
		if ready <= 0 {
			if over && err == nil {
				return
			}
			continue
		}
		n, err := master.Read(buffer)
		if _, _ = os.Stdout.Write(buffer[:n]); err != nil {
			return
		}
		if over {
			room -= n
		}
	}
}
