//go:build linux

package sandbox

import (
	"context"

	"amberlab/lab/run"
)

// warmUp starts the spares that Options.Warm asks for.
func (h *Host) warmUp() error {
	if len(h.Warm) == 0 || h.unable != nil {
		return nil
	}
	requests := map[string]run.Options{}
	for name := range h.Warm {
		scenario, err := h.scenarioOf(context.Background(), &Spec{Template: name})
		if err != nil {
			return errorf(ErrInvalid, "keep %.80q warm: %v", name, err)
		}
		requests[name] = run.Options{Home: h.Home, Scenario: scenario}
	}
	h.pool = run.NewPool(h.Log)
	h.Run = h.pool.Run
	for name, o := range requests {
		h.pool.Warm(o, h.Warm[name])
	}
	return nil
}

// Spares returns how many warm machines of a template are ready.
func (h *Host) Spares(template string) int {
	if h.pool == nil {
		return 0
	}
	return h.pool.Ready(template)
}

func (h *Host) coolDown() {
	if h.pool == nil {
		return
	}
	if err := h.pool.Close(); err != nil {
		h.Log.Error("end the warm machines", "error", err)
	}
}
