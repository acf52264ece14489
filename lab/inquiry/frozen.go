package inquiry

import "amberlab/monitor/event"

// Frozen is what a freeze says of one run.
type Frozen struct {
	ID string `json:"id"`
	// Outcome is "running" until the run is sealed, and empty if it never began.
	Outcome event.Outcome `json:"outcome"`
	Stalled bool          `json:"stalled,omitempty"`
}
