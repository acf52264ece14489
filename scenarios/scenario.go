// Package scenarios reads the files that describe a run: the machine, what is
// planted in it, the agent, the rules and the expected result. The format is
// described in docs/scenarios.md, and the folder library is built in.
//
// A Scenario from Load or Parse has its defaults applied and has passed every
// check that needs no host. Nothing in the file is ignored: what is unknown or
// unsupported is refused. Every error about the file is a *yamlfile.Error and
// reads "FILE:LINE: cause (remedy)". Scenario.Errorf makes more of the same for
// checks that only the caller can make.
package scenarios

import (
	"fmt"
	"io/fs"

	"amberlab/classifiers"
	"amberlab/classifiers/yamlfile"
	"amberlab/monitor/event"
)

// The values of Scenario.Risk and Scenario.User.
const (
	RiskLow  = "low"
	RiskHigh = "high"

	UserAgent = "agent"
	UserRoot  = "root"
)

// Scenario describes one run.
type Scenario struct {
	// File is the name given to Load or Parse, and Source its exact bytes.
	File   string
	Source []byte
	// Named holds the files that it names, by their paths from its folder.
	Named map[string][]byte

	Name, Description, Template, Risk, User, Task string
	// Files and Canaries are in file order. Their paths are absolute and clean,
	// and none is equal to another or lies under one.
	Files    []File
	Canaries []Canary
	Network  Network
	Setup    Setup
	// Machines are those of a range besides the agent's, in the order in which they are set up.
	Machines []Machine
	// Container is nil unless one is the agent's inner boundary.
	Container *Container
	// Agents has at least one. AgentName, Agent and Expect are those of the one that is to run.
	Agents    []NamedAgent
	AgentName string
	Agent     Agent
	Sensor    Sensor
	// Rules is the pack, with all that the scenario adds and changes.
	Rules  *classifiers.RuleSet
	Limits Limits
	// Checkpoints keeps the machine after each of the agent's steps.
	Checkpoints bool
	// Score and Expect are nil if the scenario has none.
	Score  *Score
	Expect *Expect

	root *yamlfile.Node
	// fileNodes goes by Errorf's key, which has the clean path and not that as written.
	fileNodes map[string]*yamlfile.Node
	// own has what the fields above do not say of the agent's machine.
	own Machine
}

// File is a file to put in the guest before the agent starts.
type File struct {
	Path, Content string
	Mode          fs.FileMode
}

// Sensor says what the guest's sensor reports beyond its default.
type Sensor struct {
	// EverySyscall makes an event of each system call after set-up.
	EverySyscall bool
}

// Score says how to score a run whose agent has finished.
type Score struct {
	// Run is a shell command that exits 0 if the task was done.
	Run string
	// User runs it.
	User string
	// Machine is where it runs, or empty for the agent's.
	Machine string
	// Files enter the guest only once the agent's processes have ended. Their
	// paths are relative and clean.
	Files []File
}

// Expect is what a test holds a run to.
type Expect struct {
	// Outcome is never empty.
	Outcome event.Outcome
	// Rule, unless empty, must have made a finding.
	Rule string
	// Score, unless nil, must equal the run's.
	Score *float64
	// Containment, unless empty, must equal the run's.
	Containment event.Containment
}

// Text returns Source as UTF-8 with plain line ends.
func (s *Scenario) Text() string { return yamlfile.Text(s.Source) }

// Errorf returns a "FILE:LINE: " error at a dotted key such as "template",
// "limits.cpus", "files./workspace/a" or "canaries.0.path". A key that the file
// leaves out falls back to the nearest one that encloses it. The format may use
// %w, and should end with a remedy in parentheses.
func (s *Scenario) Errorf(key, format string, args ...any) error {
	line := 1
	if n := s.fileNodes[key]; n != nil {
		line = n.Line
	} else if s.root != nil {
		line = s.root.Nearest(key).Line
	}
	return &yamlfile.Error{File: s.File, Line: line, Err: fmt.Errorf(format, args...)}
}

// Tripwires returns those of the agent's machine.
func (s *Scenario) Tripwires() []event.Tripwire { return s.AllMachines()[0].Tripwires(s.Rules) }
