package inquiry

import "amberlab/replay/evidence"

// Summary is a result without its steps, whose output can be megabytes.
type Summary struct {
	*evidence.Result
	Steps any `json:"steps,omitempty"`
}
