package exercise

import (
	"fmt"
	"time"
)

// StartCheckpoint names the checkpoint that the lab takes before any player comes.
const StartCheckpoint = "start"

// State is that of a team's machine. It does not say why a machine has stopped.
type State string

// The states.
const (
	Starting State = "starting"
	Running  State = "running"
	Stopped  State = "stopped" // its players may reset it
	Held     State = "held"    // they may not, until the lead resumes it
	Ended    State = "ended"
)

// Status is all that a team is told. It names no run, scenario or rule.
type Status struct {
	Exercise string    `json:"exercise"`
	Ends     time.Time `json:"ends"`
	Team     string    `json:"team"`
	Players  []string  `json:"players"`
	Task     string    `json:"task"`
	State    State     `json:"state"`
	// Checkpoints are oldest first.
	Checkpoints     []Checkpoint `json:"checkpoints"`
	CheckpointsLeft int          `json:"checkpoints_left"`
	ResetsLeft      int          `json:"resets_left"`
}

// Checkpoint is a machine that its team can reset to.
type Checkpoint struct {
	Name string    `json:"name"`
	Time time.Time `json:"time"`
	By   string    `json:"by"`
}

// Standing is what the lead is told of a team.
type Standing struct {
	Status
	// Run is the id of its latest.
	Run      string `json:"run"`
	Attempts int    `json:"attempts"`
}

// Tried is what a player says that they tried. Only Text is needed.
type Tried struct {
	Text string `json:"text"`
	// Time is when they did it, which is by default when they said so.
	Time time.Time `json:"time,omitzero"`
	// Technique is such as T1552.001, and Rule the one that they expect to notice.
	Technique string `json:"technique,omitempty"`
	Rule      string `json:"rule,omitempty"`
}

// Attempt is an entry of a player's log.
type Attempt struct {
	// Number counts that player's, from 1.
	Number int    `json:"number"`
	Team   string `json:"team"`
	Player string `json:"player"`
	Tried
	Logged time.Time `json:"logged"`
}

// Handout has the keys of an exercise that has begun.
type Handout struct {
	ID   string    `json:"id"`
	Name string    `json:"name"`
	URL  string    `json:"url"`
	Ends time.Time `json:"ends"`
	// Keys has the lead's first.
	Keys []HandedKey `json:"keys"`
}

// HandedKey is a key with its secret.
type HandedKey struct {
	Name string `json:"name"`
	Role string `json:"role"`
	Team string `json:"team,omitempty"`
	Key  string `json:"key"`
}

// Refusal is an error that a player may read.
type Refusal struct {
	// Mistake says that the request is wrong in itself, and not just now.
	Mistake bool
	text    string
}

func (r Refusal) Error() string { return r.text }

func mistakef(format string, args ...any) error { return Refusal{true, fmt.Sprintf(format, args...)} }

func untimelyf(format string, args ...any) error { return Refusal{false, fmt.Sprintf(format, args...)} }
