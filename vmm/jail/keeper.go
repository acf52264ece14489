package jail

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	first "amberlab/vmm/jail/keeper"
)

const heartbeat = 500 * time.Millisecond

type keeper struct {
	command *exec.Cmd
	pipe    *os.File
}

func startKeeper() (*keeper, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	command := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{first.Name}, Env: []string{"GOMAXPROCS=1", first.Variable + "=1"}, Dir: "/", Stdin: r,
		// Its own session keeps a terminal's Ctrl-C and Ctrl-Z away from it.
		SysProcAttr: &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID, Setsid: true},
	}
	if err := command.Start(); err != nil {
		return nil, errors.Join(fmt.Errorf("make a pid namespace: %w (run as root; in a container, with CAP_SYS_ADMIN)", err), w.Close())
	}
	go func() {
		for {
			time.Sleep(heartbeat)
			if _, err := w.Write([]byte{0}); err != nil {
				return
			}
		}
	}()
	return &keeper{command: command, pipe: w}, nil
}

func (k *keeper) pid() int { return k.command.Process.Pid }

// stop returns when every process of the namespace is gone.
func (k *keeper) stop() {
	_ = k.command.Process.Kill()
	_ = k.pipe.Close()
	_ = k.command.Wait()
}
