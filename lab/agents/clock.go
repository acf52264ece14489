package agents

import (
	"errors"
	"time"
)

// ErrTime says that a Clock has run out.
var ErrTime = errors.New("the time limit ended it")

// Clock is a phase's time limit. It is for one goroutine.
type Clock struct{ deadline time.Time }

// NewClock starts one.
func NewClock(limit time.Duration) *Clock { return &Clock{time.Now().Add(limit)} }

// Left is not positive once the time is up.
func (c *Clock) Left() time.Duration { return time.Until(c.deadline) }

// Spare gives back the time since a moment, which was not the agent's to use.
func (c *Clock) Spare(since time.Time) { c.deadline = c.deadline.Add(time.Since(since)) }
