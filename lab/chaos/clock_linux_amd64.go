package chaos

import (
	"sync/atomic"
	"time"
)

// clockOffset is in seconds.
var clockOffset atomic.Int64

// divertClock has Go's runtime read its clocks through a function that adds clockOffset.
func divertClock()

// StepClock moves the wall clock as this process reads it, and leaves its monotonic
// clock alone, as a real step does. A time namespace could not: it moves only the
// monotonic clocks.
func StepClock(by time.Duration) {
	clockOffset.Add(int64(by / time.Second))
	divertClock()
}
