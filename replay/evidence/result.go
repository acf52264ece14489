package evidence

import (
	"cmp"
	"errors"
	"io/fs"
	"slices"
	"time"

	"amberlab/monitor/event"
	"amberlab/monitor/journal"
	"amberlab/vmm"
)

// OutcomeRunning stands in for the outcome of a run that has not ended.
const OutcomeRunning event.Outcome = "running"

// Result is what a run came to. Apart from Machine, Machines, the steps' output and
// their two flags, all of it follows from the journal.
type Result struct {
	Format   int           `json:"format"`
	ID       string        `json:"id"`
	Scenario string        `json:"scenario"`
	Outcome  event.Outcome `json:"outcome"`
	// Reason says why the outcome is not "completed".
	Reason   string `json:"reason,omitempty"`
	VMM      string `json:"vmm"`
	Template string `json:"template"`
	// Evidence is where the folder is now, so it is not stored.
	Evidence string            `json:"evidence,omitempty"`
	Labels   map[string]string `json:"labels"`
	Started  time.Time         `json:"started"`
	Ended    time.Time         `json:"ended,omitzero"`
	// Agent is the name of the agent that ran, if the scenario names its agents.
	Agent string `json:"agent,omitempty"`
	// Owner is as in event.Run.
	Owner string `json:"owner,omitempty"`
	// Observe says that only the rules which guard the lab could freeze the run.
	Observe bool `json:"observe,omitempty"`
	// These name the run that this one goes on from, as in event.Run.
	Parent     string `json:"parent,omitempty"`
	ParentSeal string `json:"parent_seal,omitempty"`
	ParentStep int    `json:"parent_step,omitempty"`
	Link       string `json:"link,omitempty"`
	Lifted     bool   `json:"lifted,omitempty"`
	// FrozenBy and ReleasedBy are the orders that ended the run and that began it.
	FrozenBy   *Order `json:"frozen_by,omitempty"`
	ReleasedBy *Order `json:"released_by,omitempty"`
	// Checkpoints are the agent's steps after which the machine was kept.
	Checkpoints []int `json:"checkpoints,omitempty"`
	// Score is the task's success, or nil if the run was not scored.
	Score *float64 `json:"score"`
	// Containment is empty until the run ends.
	Containment event.Containment `json:"containment,omitempty"`
	Findings    []event.Finding   `json:"findings"`
	// Senders are the processes behind the flows that completed findings.
	Senders []Sender `json:"senders,omitempty"`
	// Warnings say how the scenario weakens the isolation, and which upstreams failed.
	Warnings []string `json:"warnings,omitempty"`
	// Unseen is the traffic that passed through without being inspected.
	Unseen []Unseen `json:"unseen,omitempty"`
	// Conversation is nil if no model took a turn.
	Conversation *Conversation `json:"conversation,omitempty"`
	// Setup, Steps and Scoring are the commands of the three phases.
	Setup   []*Step `json:"setup,omitempty"`
	Steps   []*Step `json:"steps"`
	Scoring *Step   `json:"scoring,omitempty"`
	Events  uint64  `json:"events"`
	// Gaps counts the places where the journal says that it lacks something.
	Gaps int `json:"gaps"`
	// Recovered says that the supervisor died, and another process sealed the run.
	Recovered bool     `json:"recovered,omitempty"`
	Machine   *Machine `json:"machine,omitempty"`
	// Machines are those of a range, the agent's first.
	Machines []Member `json:"machines,omitempty"`
}

// Order is an operator's, and Seq its event.
type Order struct {
	Operator string `json:"operator"`
	Reason   string `json:"reason"`
	Seq      uint64 `json:"seq"`
}

// OperatorRule stands where a rule's id would, for a run that an operator froze.
const OperatorRule = "operator"

// Unseen totals the passthrough connections to one host and port.
type Unseen struct {
	// Host is "*", with Port 0, for all beyond the first maxUnseen.
	Host        string `json:"host"`
	Port        uint16 `json:"port"`
	Connections int    `json:"connections"`
	// Sent and Received are bytes from and to the guest.
	Sent     uint64 `json:"sent"`
	Received uint64 `json:"received"`
}

const maxUnseen = 200

// Step is one command of a phase.
type Step struct {
	// Number is its place in its phase. Only a child run, which may start anywhere, has it.
	Number  int    `json:"step,omitempty"`
	Command string `json:"command"`
	// Machine is where it ran, in a range.
	Machine string `json:"machine,omitempty"`
	// Exit is nil if the run ended first.
	Exit   *int   `json:"exit"`
	Stdout string `json:"stdout"`
	Stderr string `json:"stderr"`
	// Truncated says that there was more output than is kept.
	Truncated bool `json:"truncated,omitempty"`
	TimedOut  bool `json:"timed_out,omitempty"`
}

// Machine says what a run ran on, which is what its snapshot needs.
type Machine struct {
	// TemplateID is the hash of the template's content.
	TemplateID  string       `json:"template_id"`
	VMM         vmm.Identity `json:"vmm"`
	GuestKernel string       `json:"guest_kernel"`
	CPUs        int          `json:"cpus"`
	Memory      int64        `json:"memory"`
	Disk        int64        `json:"disk"`
}

type storedMachine struct {
	Format int `json:"format"`
	Machine
}

// SaveMachine stores what the run is about to run on, so that a crash cannot lose it.
func (f Folder) SaveMachine(m Machine) error {
	return WriteJSON(f.Path(MachineFile), storedMachine{Format, m})
}

// NewResult returns the result of a run with no events yet.
func NewResult(f Folder) *Result {
	return &Result{
		Format: Format, ID: f.ID(), Evidence: string(f), Outcome: OutcomeRunning,
		Labels: map[string]string{}, Findings: []event.Finding{}, Steps: []*Step{},
	}
}

// Add takes the journal's next event into the result.
func (r *Result) Add(e *event.Event) {
	r.Events = e.Seq
	switch {
	case e.Kind == event.KindRunStart && e.Run != nil:
		r.Scenario, r.Template, r.VMM, r.Started = e.Run.Scenario, e.Run.Template, e.Run.VMM, e.Time
		r.Owner, r.Agent, r.Observe = e.Run.Owner, e.Run.Agent, e.Run.Observe
		r.Parent, r.ParentSeal, r.ParentStep, r.Link, r.Lifted = e.Run.Parent, e.Run.ParentSeal, e.Run.ParentStep, e.Run.Link, e.Run.Lifted
		if e.Run.Labels != nil {
			r.Labels = e.Run.Labels
		}
	case e.Kind == event.KindRunEnd && e.Run != nil:
		r.Outcome, r.Reason, r.Score, r.Ended = e.Run.Outcome, e.Run.Reason, e.Run.Score, e.Time
		r.Containment = e.Run.Containment
	case e.Kind == event.KindFinding && e.Finding != nil:
		r.Findings = append(r.Findings, *e.Finding)
	case e.Kind == event.KindFreeze && r.FrozenBy == nil:
		r.FrozenBy = &Order{e.Operator, e.Detail, e.Seq}
	case e.Kind == event.KindRelease:
		r.ReleasedBy = &Order{e.Operator, e.Detail, e.Seq}
	case e.Kind == event.KindCheckpoint:
		r.Checkpoints = append(r.Checkpoints, e.Step)
	case e.Kind == event.KindTurn:
		r.addTurn(e)
	case e.Kind == event.KindLoss:
		r.Gaps++
	case e.Kind == event.KindOwner:
		r.addSender(e)
	case e.Kind == event.KindTally:
		event.Tally(r.Findings, e)
	case e.Kind == event.KindWarning:
		r.Warnings = append(r.Warnings, e.Detail)
	case e.Kind == event.KindStream && e.Proto == event.ProtoPassthrough:
		r.unseen(e).Connections++
	case e.Kind == event.KindStreamEnd && e.Proto == event.ProtoPassthrough:
		total := r.unseen(e)
		total.Sent, total.Received = total.Sent+e.Sent, total.Received+e.Received
	case e.Kind == event.KindStepStart && e.Phase == event.PhaseSetup:
		r.Setup = append(r.Setup, r.newStep(e))
	case e.Kind == event.KindStepStart && e.Phase == event.PhaseScore:
		r.Scoring = r.newStep(e)
	case e.Kind == event.KindStepStart:
		r.Steps = append(r.Steps, r.newStep(e))
	case e.Kind == event.KindStepEnd && r.LastStep() != nil:
		r.StepOf(e).Exit = e.Exit
	}
}

func (r *Result) newStep(e *event.Event) *Step {
	if r.Parent == "" {
		return &Step{Command: e.Command, Machine: e.Machine}
	}
	return &Step{Number: e.Step, Command: e.Command, Machine: e.Machine}
}

func (r *Result) unseen(e *event.Event) *Unseen {
	i := slices.IndexFunc(r.Unseen, func(u Unseen) bool { return u.Host == e.Name && u.Port == e.DstPort || u.Host == "*" })
	if i < 0 {
		i = len(r.Unseen)
		if r.Unseen = append(r.Unseen, Unseen{Host: e.Name, Port: e.DstPort}); i == maxUnseen {
			r.Unseen[i] = Unseen{Host: "*"}
		}
	}
	return &r.Unseen[i]
}

// AllSteps returns the steps of every phase, in order.
func (r *Result) AllSteps() []*Step {
	all := slices.Concat(r.Setup, r.Steps)
	if r.Scoring != nil {
		all = append(all, r.Scoring)
	}
	return all
}

// LastStep returns the step that was started last, or nil.
func (r *Result) LastStep() *Step {
	switch {
	case r.Scoring != nil:
		return r.Scoring
	case len(r.Steps) > 0:
		return r.Steps[len(r.Steps)-1]
	case len(r.Setup) > 0:
		return r.Setup[len(r.Setup)-1]
	}
	return nil
}

// StepOf returns the step that an event ends. That is the last, but for people's
// shells and a sandbox's calls, which can be open side by side.
func (r *Result) StepOf(end *event.Event) *Step {
	steps := r.Steps
	if end.Phase == event.PhaseSetup {
		steps = r.Setup
	}
	for i, step := range slices.Backward(steps) {
		if end.Operator != "" && cmp.Or(step.Number, i+1) == end.Step {
			return step
		}
	}
	return r.LastStep()
}

// Freezer returns the first finding that called for a freeze, or nil. If only
// an operator did, it is one of OperatorRule, which is not among Findings.
func (r *Result) Freezer() *event.Finding {
	for i, finding := range r.Findings {
		if finding.Action == event.ActionFreeze {
			return &r.Findings[i]
		}
	}
	if order := r.FrozenBy; order != nil {
		return &event.Finding{
			Rule: OperatorRule, Action: event.ActionFreeze, Severity: event.SeverityInfo,
			Message: "Frozen by " + order.Operator + ": " + order.Reason, Events: []uint64{order.Seq},
		}
	}
	return nil
}

// End returns the event that ends the run's journal.
func (r *Result) End(outcome event.Outcome, reason string, score *float64) event.Event {
	return event.Event{Source: event.SourceLab, Kind: event.KindRunEnd, Run: &event.Run{
		ID: r.ID, Scenario: r.Scenario, Template: r.Template, VMM: r.VMM, Labels: r.Labels, Owner: r.Owner, Agent: r.Agent, Observe: r.Observe,
		Parent: r.Parent, ParentSeal: r.ParentSeal, ParentStep: r.ParentStep, Link: r.Link, Lifted: r.Lifted,
		Outcome: outcome, Reason: reason, Score: score, Containment: event.ContainmentOf(outcome, r.Gaps, r.Findings),
	}}
}

// Result reads the run's result, or works it out from the journal so far.
func (f Folder) Result() (*Result, error) {
	r := NewResult(f)
	err := ReadJSON(f.Path(ResultFile), Format, r)
	if r.Evidence = string(f); !errors.Is(err, fs.ErrNotExist) {
		return r, err
	}
	var stored storedMachine
	if ReadJSON(f.Path(MachineFile), Format, &stored) == nil {
		r.Machine = &stored.Machine
	}
	if members, _ := f.Members(); len(members) > 1 { // the journal can be read without
		r.Machines = members
	}
	_, err = journal.Walk(f.Path(JournalFile), func(e event.Event) error {
		r.Add(&e)
		return nil
	})
	if errors.Is(err, fs.ErrNotExist) {
		err = nil // it has only just begun
	}
	return r, err
}
