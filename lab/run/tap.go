package run

import (
	"amberlab/envd/client"
	"amberlab/vmm"
)

// Tapped is a run as the tests in lab/chaos reach into it.
type Tapped struct {
	*Options
	// Envd returns the session with the agent's machine, once that has been restored.
	Envd func() *client.Client
}

// Tap shows every later run of this process to see before it begins, and puts wrap
// around its driver. It is for tests of the whole command, so nothing that ships
// may call it: TestOnlyTestsTapARun holds to that.
func Tap(see func(Tapped), wrap func(vmm.Driver) vmm.Driver) { tap, wrapDriver = see, wrap }

var tap = func(Tapped) {}

func (s *supervisor) showToTap() {
	tap(Tapped{&s.Options, func() *client.Client { return s.guest.Envd }})
}
