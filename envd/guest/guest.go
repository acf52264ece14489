// Package guest is envd: the guest's PID 1. It brings up the root file system
// and the sensor, then serves the host's calls until the machine ends.
//
// It obeys the host and distrusts the workload. It keeps no timers for the
// host: deadlines are the host's, so nothing fires in a restored copy. The
// workload runs only between a Thaw and the next trip or lost session.
package guest

import (
	"fmt"
	"os"
	"runtime"
	"runtime/debug"

	"golang.org/x/sys/unix"

	"amberlab/envd/survey"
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
	hold
}

// Main runs envd as PID 1, and as any other process runs a builtin.
func Main() {
	if os.Getpid() != 1 {
		os.Exit(builtin(os.Args))
	}
	// The console is the only way left to tell the host. Restarting ends the
	// VMM, so that it need not wait for a deadline.
	fmt.Fprintln(os.Stderr, "init:", run())
	_ = unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART)
}

func run() error {
	// More would have threads hand work to each other on one CPU, at the workload's cost.
	runtime.GOMAXPROCS(runtime.NumCPU())
	upper, err := boot()
	if err != nil {
		return err
	}
	groups, err := newCgroups()
	if err != nil {
		return err
	}
	s := &server{upper: upper, cgroups: groups, children: reapChildren(), queue: newQueue()}
	s.surveyor = survey.New(upper, rootDisk)
	s.sensor, err = sensor.Load(sensor.Config{ProbePath: probePath, Emit: s.queue.add, OnTrip: s.trip})
	if err != nil {
		return err
	}
	// Loading the sensor takes memory that a template should not be saved with.
	debug.FreeOSMemory()
	return s.listen()
}
