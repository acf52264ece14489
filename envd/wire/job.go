package wire

// JobWindow is how much of a job's output the guest holds for the host. Beyond
// that, the command waits for a FrameAck.
const JobWindow = 256 << 10

// Job follows a command that outlasts sessions, and so a pause of its machine. The
// frames are those of Exec, but FrameStarted holds the pid as a number of a batch.
// The host sends FrameAck with the count of the bytes of output that it has taken.
type Job struct {
	ID uint32 `json:"id"`
	// Start, unless nil, starts it first. Its input ends at once, unless Open.
	Start *Exec `json:"start,omitempty"`
	Open  bool  `json:"open,omitempty"`
	// After is how many bytes of its output an earlier session took.
	After uint64 `json:"after,omitempty"`
	// Forget names jobs whose ends the host has had.
	Forget []uint32 `json:"forget,omitempty"`
}

// Feed adds the call's input to a job's, and with Close then ends that.
type Feed struct {
	ID    uint32 `json:"id"`
	Close bool   `json:"close,omitempty"`
}

// Signal sends one to a job's own process. After a trip it sends none.
type Signal struct {
	ID     uint32 `json:"id"`
	Number int    `json:"number"`
}
