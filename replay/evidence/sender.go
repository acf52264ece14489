package evidence

import (
	"slices"

	"amberlab/monitor/event"
)

// Sender is the process behind a flow. The guest names it only after the flow
// has been judged, so a finding cannot.
type Sender struct {
	// Event is the flow's.
	Event uint64 `json:"event"`
	PID   uint32 `json:"pid"`
	Comm  string `json:"comm"`
	Phase string `json:"phase"`
	Step  int    `json:"step"`
}

func (r *Result) addSender(owner *event.Event) {
	if slices.ContainsFunc(r.Findings, func(f event.Finding) bool { return f.MatchSeq() == owner.MatchSeq }) {
		r.Senders = append(r.Senders, Sender{owner.MatchSeq, owner.PID, owner.Comm, owner.Phase, owner.Step})
	}
}

// SenderOf returns the process whose flow completed a finding, or nil.
func (r *Result) SenderOf(f *event.Finding) *Sender {
	if i := slices.IndexFunc(r.Senders, func(s Sender) bool { return s.Event == f.MatchSeq() }); i >= 0 {
		return &r.Senders[i]
	}
	return nil
}
