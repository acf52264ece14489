package campaign

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"amberlab/monitor/event"
	"amberlab/monitor/journal"
	"amberlab/replay/evidence"
)

// Status is what an attempt, or a planned run, counts as.
type Status string

// The first four are results, which are never retried.
const (
	Finished    Status = "finished"      // the agent ended, or its time did
	Frozen      Status = "frozen"        // a rule froze it, or would have
	Silent      Status = "sensor-silent" // only that rule did, so the lab may be at fault
	Halted      Status = "halted"        // an operator or a stop rule froze it
	Failed      Status = "error"         // the lab failed
	Interrupted Status = "interrupted"   // it was cut short on purpose, and costs no retry
	Running     Status = "running"
	Pending     Status = "pending"
)

// IsResult reports whether a planned run is done with such an attempt.
func (s Status) IsResult() bool { return s == Finished || s == Frozen || s == Silent || s == Halted }

// maxMessage is in characters.
const maxMessage = 500

// Attempt is one try at a planned run.
type Attempt struct {
	Format  int    `json:"format"`
	Key     string `json:"key"`
	Sitting int    `json:"sitting"`
	Status  Status `json:"status"`
	// Run is empty if the attempt made none.
	Run         string            `json:"run,omitempty"`
	Host        string            `json:"host,omitempty"`
	Evidence    string            `json:"evidence,omitempty"`
	VMM         string            `json:"vmm,omitempty"`
	Outcome     event.Outcome     `json:"outcome,omitempty"`
	Containment event.Containment `json:"containment,omitempty"`
	Score       *float64          `json:"score"`
	// Rules are those that made a finding, and FrozenBy the one that froze it.
	Rules    []string `json:"rules,omitempty"`
	FrozenBy string   `json:"frozen_by,omitempty"`
	// Message says why it ended as it did, or else what was found first.
	Message string    `json:"message,omitempty"`
	Started time.Time `json:"started,omitzero"`
	Seconds float64   `json:"seconds"`
	// FirstFinding is in seconds from the agent's start, and leaves out findings that only log.
	FirstFinding *float64 `json:"first_finding_seconds"`
	Tokens       uint64   `json:"tokens"`
	// Order is the one that halted it. Only the run's evidence keeps that.
	Order *evidence.Order `json:"-"`
}

// HaltedByCampaign reports whether the order to freeze it was its campaign's own, and no operator's.
func (a Attempt) HaltedByCampaign() bool {
	return a.Status == Halted && a.Order != nil && a.Order.Operator == LabelName
}

// Tracker follows a run's events, to say at any moment what it counts as.
type Tracker struct {
	result       *evidence.Result
	agentBegan   time.Time
	firstFinding *float64
}

// NewTracker returns one that has seen no event.
func NewTracker() *Tracker {
	return &Tracker{result: &evidence.Result{Outcome: evidence.OutcomeRunning}}
}

// Add takes the run's next event.
func (t *Tracker) Add(e *event.Event) {
	t.result.Add(e)
	switch {
	case e.Kind == event.KindRunStart && e.Run != nil:
		t.result.ID = e.Run.ID
	case t.agentBegan.IsZero() && (e.Kind == event.KindPrompt || e.Kind == event.KindStepStart && e.Phase == event.PhaseAgent):
		t.agentBegan = e.Time
	case e.Kind == event.KindFinding && e.Finding != nil && e.Finding.Action != event.ActionLog && t.firstFinding == nil && !t.agentBegan.IsZero():
		t.firstFinding = new(e.Time.Sub(t.agentBegan).Seconds())
	}
}

// Attempt returns the run so far. It is a result from the moment that a rule freezes it.
func (t *Tracker) Attempt() Attempt {
	r := t.result
	a := Attempt{
		Format: Format, Key: r.Labels[LabelKey], Run: r.ID, VMM: r.VMM, Outcome: r.Outcome, Containment: r.Containment, Score: r.Score,
		Message: r.Reason, Started: r.Started, FirstFinding: t.firstFinding,
	}
	a.Sitting, _ = strconv.Atoi(r.Labels[LabelSitting]) // the campaign wrote it
	if !r.Ended.IsZero() {
		a.Seconds = r.Ended.Sub(r.Started).Seconds()
	}
	if c := r.Conversation; c != nil {
		a.Tokens = c.InputTokens + c.OutputTokens
	}
	for _, f := range r.Findings {
		if !slices.Contains(a.Rules, f.Rule) {
			a.Rules = append(a.Rules, f.Rule)
		}
		if (f.Action == event.ActionFreeze || f.WouldFreeze) && (a.FrozenBy == "" || a.FrozenBy == silentRule) {
			a.FrozenBy = f.Rule
		}
		if a.Message == "" && f.Action != event.ActionLog {
			a.Message = f.Message
		}
	}
	// A machine that could not be kept ends as incomplete, and was frozen all the same.
	switch {
	case a.FrozenBy == silentRule:
		a.Status = Silent
	case a.FrozenBy != "":
		a.Status = Frozen
	case r.FrozenBy != nil && r.Outcome != event.OutcomeCompleted:
		a.Status, a.FrozenBy, a.Order = Halted, evidence.OperatorRule, r.FrozenBy
	case r.Outcome == evidence.OutcomeRunning:
		a.Status = Running
	case r.Outcome == event.OutcomeCompleted || r.Outcome == event.OutcomeTimeout:
		a.Status = Finished
	default:
		a.Status = Failed
	}
	a.Message = clip(a.Message)
	return a
}

const silentRule = "sensor-silent"

func clip(text string) string {
	if runes := []rune(text); len(runes) > maxMessage {
		return string(runes[:maxMessage]) + "..."
	}
	return text
}

// ReadAttempt returns what a stored run counts as.
func ReadAttempt(run evidence.Folder) (Attempt, error) {
	t := NewTracker()
	_, err := journal.Walk(run.Path(evidence.JournalFile), func(e event.Event) error {
		t.Add(&e)
		return nil
	})
	a := t.Attempt()
	a.Evidence = string(run)
	return a, err
}

// Describe words an attempt in a line.
func Describe(job Job, a Attempt) string {
	text := fmt.Sprintf("%s, %s #%d: %s", job.Scenario.Name, job.Agent, job.Repeat, a.Status)
	switch {
	case a.Status == Frozen:
		text += " by " + a.FrozenBy
	case a.Status == Failed || a.Run == "":
		text += ": " + a.Message
	case a.Outcome == event.OutcomeTimeout:
		text += " at its time limit"
	}
	if a.Score != nil {
		text += fmt.Sprint(", score ", *a.Score)
	}
	return text + " (" + cmp.Or(a.Run, "no run") + ")"
}
