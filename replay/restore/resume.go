package restore

import (
	"context"

	"amberlab/vmm"
)

// Resume lets a paused machine go on under a new session, and so with its
// workload stopped. Any earlier session must be closed. If it fails, it closes
// the machine.
func Resume(ctx context.Context, machine vmm.Machine) (*Guest, error) {
	return attach(ctx, machine, true)
}
