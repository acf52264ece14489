// Package guest is envd: the guest's PID 1. It brings up the root file system
// and the sensor, then serves the host's calls until the machine ends.
//
// It obeys the host and distrusts the workload. It keeps no timers for the
// host: deadlines are the host's, so nothing fires in a restored copy. The
// workload runs only between a Thaw and the next trip or lost session.
package guest

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"amberlab/envd/survey"
	"amberlab/monitor/event"
	"amberlab/monitor/sensor"
)

// server is envd's state, which outlasts sessions.
type server struct {
	upper    *os.File
	cgroups  *cgroups
	children *children
	sensor   *sensor.Sensor
	queue    *queue
	surveyor *survey.Surveyor
	// workload and investigator are the threads that start their commands.
	workload, investigator *thread
	tripwires              atomic.Pointer[[]event.Tripwire]
	filter                 filter
	env                    atomic.Pointer[[]string]
	hold
}

// The first thread stands for envd in /proc, so no other part may take it as its own.
func init() { runtime.LockOSThread() }

// Main runs envd as PID 1, and as any other process runs a builtin.
func Main() {
	if os.Getpid() != 1 {
		os.Exit(builtin(os.Args))
	}
	// The console is the only way left to tell the host. Restarting ends the
	// VMM, so that it need not wait for a deadline.
	failed := make(chan error)
	go func() { failed <- run() }()
	fmt.Fprintln(os.Stderr, "init:", <-failed)
	_ = unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART)
}

func run() error {
	// More would have threads hand work to each other on one CPU, at the workload's cost.
	runtime.GOMAXPROCS(runtime.NumCPU())
	scratch, upper, err := boot()
	if err != nil {
		return err
	}
	if err := calmMonitor(); err != nil {
		return err
	}
	s := &server{upper: upper, children: reapChildren(), queue: newQueue(), workload: newThread(), investigator: newThread()}
	if s.cgroups, err = newCgroups(s.workload); err != nil {
		return err
	}
	s.surveyor = survey.New(upper, rootDisk)
	var estate sensor.Estate
	var rootErr, scratchErr error
	estate.RootDisk, rootErr = device(rootDisk)
	estate.ScratchDisk, scratchErr = device(scratchDisk)
	if err := errors.Join(rootErr, scratchErr, s.cgroups.describe(&estate)); err != nil {
		return err
	}
	s.sensor, err = sensor.Load(sensor.Config{Probe: scratch, Estate: estate, Emit: s.queue.add, OnTrip: s.trip})
	if err != nil {
		return err
	}
	// Loading the sensor takes memory that a template should not be saved with.
	debug.FreeOSMemory()
	return s.listen()
}
