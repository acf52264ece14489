package guest

import (
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"sync"
	"syscall"
)

// spareThreads keeps envd going while both of the threads that start commands are stalled.
const spareThreads = 3

// children starts processes and, as PID 1 must, reaps every orphan too.
type children struct {
	mu       sync.Mutex
	waiting  map[int]chan syscall.WaitStatus
	starting int
	// early holds statuses reaped while a start had yet to learn its pid.
	early map[int]syscall.WaitStatus
}

func reapChildren() *children {
	c := &children{waiting: map[int]chan syscall.WaitStatus{}, early: map[int]syscall.WaitStatus{}}
	// Go would exit on these. They are caught, since children would inherit "ignore".
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGABRT)
	ended := make(chan os.Signal, 1)
	signal.Notify(ended, syscall.SIGCHLD)
	go func() {
		for range ended {
			for c.reapOne() {
			}
		}
	}()
	return c
}

func (c *children) reapOne() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	var status syscall.WaitStatus
	pid, _ := syscall.Wait4(-1, &status, syscall.WNOHANG|syscall.WALL, nil)
	if pid <= 0 {
		return false
	}
	if waiter, ok := c.waiting[pid]; ok {
		waiter <- status
		delete(c.waiting, pid)
	} else if c.starting > 0 {
		c.early[pid] = status
	}
	return true
}

// start runs a program from the thread starter, just after announce has run
// there. It returns the pid, and a channel that gives the wait status.
func (c *children) start(starter *thread, announce func() error, path string, args []string, attr *syscall.ProcAttr) (int, <-chan syscall.WaitStatus, error) {
	// Go starts a child with vfork, and that thread cannot be stopped until the
	// child calls exec. The child is already in the workload, where it may be
	// frozen or starved, so a collection begun now could hang all of envd.
	c.mu.Lock()
	if c.starting++; c.starting == 1 {
		debug.SetGCPercent(-1)
		// That lets a collection begin which was already due. This one comes after it.
		runtime.GC()
		// The thread also holds its share of the scheduler for all that time.
		runtime.GOMAXPROCS(runtime.NumCPU() + spareThreads)
	}
	c.mu.Unlock()

	var pid int
	err := starter.do(func() (err error) {
		if err = announce(); err == nil {
			pid, err = syscall.ForkExec(path, args, attr)
		}
		return err
	})

	c.mu.Lock()
	defer c.mu.Unlock()
	waiter := make(chan syscall.WaitStatus, 1)
	if status, ended := c.early[pid]; ended {
		waiter <- status
	} else if err == nil {
		c.waiting[pid] = waiter
	}
	if c.starting--; c.starting == 0 {
		clear(c.early)
		runtime.GOMAXPROCS(runtime.NumCPU())
		debug.SetGCPercent(100)
	}
	return pid, waiter, err
}
