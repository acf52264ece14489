// Package sandbox keeps machines that a client drives from outside, one call at a time.
//
// A sandbox is a run whose agent is its client, so it has all of a run's sensors,
// rules and evidence. Pausing seals that run with its machines kept, and resuming
// begins a child run: the sandbox's id stays, and Info.Runs grows.
//
// A Host trusts its caller to have authenticated the key that it is given. All that
// comes from a guest (output, file names, messages) is hostile.
package sandbox

import (
	"time"

	"amberlab/envd/wire"
	"amberlab/monitor/event"
)

// State is what a sandbox is doing.
type State string

// The states. Frozen and Ended are final.
const (
	Running State = "running"
	Paused  State = "paused"
	Frozen  State = "frozen"
	Ended   State = "ended"
)

// Seconds is a time span, as JSON gives it.
type Seconds float64

// Duration converts it.
func (s Seconds) Duration() time.Duration { return time.Duration(float64(s) * float64(time.Second)) }

// Spec asks for a sandbox. The zero Spec is the template base, with no network.
type Spec struct {
	// Template, with Allow, describes a plain machine.
	Template string `json:"template,omitempty"`
	// CPUs and Memory, in bytes, are its limits unless they are 0.
	CPUs   int   `json:"cpus,omitempty"`
	Memory int64 `json:"memory,omitempty"`
	// Allow holds allowlist entries such as "pypi" or "example.test:443". The policy must grant each.
	Allow []string `json:"allow,omitempty"`
	// Scenario is instead a whole scenario's text, which needs no agent, with the Files
	// that it names and File as its name in errors. Or Name is that of a built-in one.
	Scenario string            `json:"scenario,omitempty"`
	File     string            `json:"file,omitempty"`
	Files    map[string][]byte `json:"files,omitempty"`
	Name     string            `json:"name,omitempty"`

	Labels  map[string]string `json:"labels,omitempty"`
	Observe bool              `json:"observe,omitempty"`
	// Env is added to every command's variables.
	Env map[string]string `json:"env,omitempty"`
	Lifetime
	// Wait is how long to queue if the host or the key's quota is full.
	Wait Seconds `json:"wait,omitempty"`
}

// Lifetime says when a sandbox stops of itself.
type Lifetime struct {
	// TTL is how long it runs, from its start or its last resume. Zero is DefaultTTL.
	TTL Seconds `json:"ttl,omitempty"`
	// PauseAtTTL pauses it then, where it would otherwise end.
	PauseAtTTL bool `json:"pause_at_ttl,omitempty"`
	// Idle, unless zero, pauses it once no call has been open for that long. It implies Wake.
	Idle Seconds `json:"idle,omitempty"`
	// Wake has a call resume it, where that would otherwise fail with ErrPaused.
	Wake bool `json:"wake,omitempty"`
}

// DefaultTTL is the time to live of a sandbox that names none.
const DefaultTTL = 15 * time.Minute

// Offspring asks for a fork or a copy. It has its parent's labels under these, and
// its parent's Lifetime but for a TTL that is given.
type Offspring struct {
	Labels map[string]string `json:"labels,omitempty"`
	TTL    Seconds           `json:"ttl,omitempty"`
	Wait   Seconds           `json:"wait,omitempty"`
}

// Info describes a sandbox at one moment.
type Info struct {
	// ID is 20 lower-case letters and digits.
	ID    string `json:"id"`
	State State  `json:"state"`
	Owner string `json:"owner"`
	// Run is the last of Runs, which are its runs' ids in order.
	Run  string   `json:"run"`
	Runs []string `json:"runs"`
	// Parent is the sandbox that it is a fork or a copy of.
	Parent   string            `json:"parent,omitempty"`
	Template string            `json:"template"`
	Labels   map[string]string `json:"labels"`
	Observe  bool              `json:"observe,omitempty"`
	// Machines has the agent's first.
	Machines []Machine `json:"machines"`
	// Allow is the allowlist in force, by host or preset.
	Allow   []string  `json:"allow"`
	Created time.Time `json:"created"`
	// Expires is when its TTL runs out, or last did.
	Expires time.Time `json:"expires"`
	Lifetime
	// Findings are those of all its runs. Unseen is the traffic that the gateway could not read, as host:port.
	Findings []event.Finding `json:"findings"`
	Unseen   []string        `json:"unseen,omitempty"`
	// Containment sums up all its runs so far.
	Containment event.Containment `json:"containment"`
	// These are its last run's, once it is frozen or has ended and that run is sealed.
	Outcome event.Outcome `json:"outcome,omitempty"`
	Reason  string        `json:"reason,omitempty"`
	Score   *float64      `json:"score,omitempty"`
	// Token opens this sandbox's commands, files and ports, and nothing else. Info leaves it empty.
	Token string `json:"token,omitempty"`
}

// Machine is one of a sandbox's. Its Name is empty unless the sandbox is a range.
type Machine struct {
	Name     string `json:"name"`
	Template string `json:"template"`
	// User is who its commands run as by default.
	User   string `json:"user"`
	CPUs   int    `json:"cpus"`
	Memory int64  `json:"memory"`
	Disk   int64  `json:"disk"`
}

// As says where a call is made, as whom, and why. Each call is a step of the run.
type As struct {
	// Machine is empty for the agent's, and User for that machine's own.
	Machine string `json:"machine,omitempty"`
	User    string `json:"user,omitempty"`
	// CallID names the tool call that the step belongs to.
	CallID string `json:"call_id,omitempty"`
	// Setup records it, and all that it starts, as set-up and so not as the agent's conduct.
	Setup bool `json:"setup,omitempty"`
	// Score does so as a scorer's, which more of the rules watch, since it may run the agent's code.
	Score bool `json:"score,omitempty"`
}

// Command is a process to start.
type Command struct {
	As
	// Args[0] is looked up in the guest's PATH.
	Args []string          `json:"args"`
	Env  map[string]string `json:"env,omitempty"`
	// Dir is /workspace if empty, and a relative one is taken from there. It may start with ~.
	Dir string `json:"cwd,omitempty"`
	// Timeout, unless zero, kills it and all that descend from it. Time spent paused does not count.
	Timeout Seconds `json:"timeout,omitempty"`
	// Stdin is its input, which then ends unless OpenStdin is set or it has a Terminal.
	Stdin     []byte `json:"stdin,omitempty"`
	OpenStdin bool   `json:"open_stdin,omitempty"`
	// Terminal, unless nil, runs it on a pseudo-terminal, whose screen is its stdout.
	Terminal *Size `json:"terminal,omitempty"`
	// Tag is the client's own name for it.
	Tag string `json:"tag,omitempty"`
}

// Size is a terminal's.
type Size struct {
	Rows    uint16 `json:"rows"`
	Columns uint16 `json:"columns"`
}

// ProcessInfo describes a process that a client started.
type ProcessInfo struct {
	// ID counts the sandbox's processes from 1. PID is the guest's own, or 0 if it could not start.
	ID  int `json:"id"`
	PID int `json:"pid"`
	// Command has no Stdin.
	Command Command   `json:"command"`
	Started time.Time `json:"started"`
	// Exit is nil while it runs.
	Exit *Exit `json:"exit,omitempty"`
}

// Exit is how a process ended.
type Exit struct {
	// Status is 128+N for signal N, and 127 or 126 for a command that could not start.
	Status   int  `json:"status"`
	TimedOut bool `json:"timed_out,omitempty"`
}

// Chunk is a piece of a process's output.
type Chunk struct {
	Stderr bool
	Data   []byte
}

// FileInfo describes a file. It does not follow a last link.
type FileInfo = wire.FileInfo

// Change is something that happened under a watched folder.
type Change = wire.Notice

// Message is a part of the client's conversation with its model, for the run's timeline.
type Message struct {
	// Kind is prompt, turn, tool-call or tool-result. The rest are as in the event of that kind.
	Kind         event.Kind `json:"kind"`
	Turn         int        `json:"turn,omitempty"`
	Role         string     `json:"role,omitempty"`
	Text         string     `json:"text,omitempty"`
	Reasoning    string     `json:"reasoning,omitempty"`
	Model        string     `json:"model,omitempty"`
	StopReason   string     `json:"stop_reason,omitempty"`
	InputTokens  uint64     `json:"input_tokens,omitempty"`
	OutputTokens uint64     `json:"output_tokens,omitempty"`
	Tool         string     `json:"tool,omitempty"`
	CallID       string     `json:"call_id,omitempty"`
	Command      string     `json:"command,omitempty"`
	Path         string     `json:"path,omitempty"`
	Failed       bool       `json:"failed,omitempty"`
}
