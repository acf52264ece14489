package alerts

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"time"

	"amberlab/monitor/event"
)

// The types of message.
const (
	typeFinding = "run.finding"
	typeEnded   = "run.ended"
	typeDropped = "alerts.dropped"
	typeTest    = "alerts.test"
)

// The limits that keep a message small, in characters or items.
const (
	maxText   = 2000
	maxName   = 200
	maxLabels = 32
	maxItems  = 100
)

// message is a webhook's body. Its JSON is a promise to receivers.
type message struct {
	Type      string    `json:"type"`
	Timestamp time.Time `json:"timestamp"`
	Data      data      `json:"data"`
}

type data struct {
	Run *event.Run `json:"run,omitempty"`
	// Seq is the event's in the run's journal.
	Seq     uint64         `json:"seq,omitempty"`
	Finding *event.Finding `json:"finding,omitempty"`
	URL     string         `json:"url,omitempty"`
	// Message and Count are for the lab's word on its own alerts.
	Message string `json:"message,omitempty"`
	Count   int    `json:"count,omitempty"`
}

// messageOf tells of a finding or of a run's end.
func messageOf(run *event.Run, e *event.Event) message {
	about := *run
	about.Scenario, about.Reason, about.Labels = clip(run.Scenario, maxName), clip(run.Reason, maxText), map[string]string{}
	for _, key := range first(slices.Sorted(maps.Keys(run.Labels)), maxLabels) {
		about.Labels[clip(key, maxName)] = clip(run.Labels[key], maxName)
	}
	m := message{Type: typeEnded, Timestamp: e.Time.UTC(), Data: data{Run: &about, Seq: e.Seq}}
	if e.Kind == event.KindFinding {
		found := *e.Finding
		found.Message, found.Tags = clip(found.Message, maxText), first(found.Tags, maxItems)
		found.Events = found.Events[max(0, len(found.Events)-maxItems):] // the last completed the match
		m.Type, m.Data.Finding = typeFinding, &found
	}
	return m
}

// id is the same whenever the message is made, so that a receiver can tell a repeat.
func (m *message) id() string {
	var run string
	if m.Data.Run != nil {
		run = m.Data.Run.ID
	}
	sum := sha256.Sum256(fmt.Appendln(nil, m.Type, run, m.Data.Seq, m.Timestamp.UnixNano()))
	return "msg_" + hex.EncodeToString(sum[:16])
}

// urgent is true of the news of a freeze.
func (m *message) urgent() bool {
	return m.Type == typeFinding && m.Data.Finding.Action == event.ActionFreeze || m.Type == typeEnded && m.Data.Run.Outcome == event.OutcomeFrozen
}

func first[T any](all []T, n int) []T { return all[:min(len(all), n)] }

func clip(text string, characters int) string {
	for offset := range text {
		if characters--; characters < 0 {
			return text[:offset] + "…"
		}
	}
	return text
}

// whole reports whether a message from a file has the parts that its type needs.
func (m *message) whole() bool {
	return m.Type == typeDropped || m.Data.Run != nil && (m.Type == typeEnded || m.Type == typeFinding && m.Data.Finding != nil)
}
