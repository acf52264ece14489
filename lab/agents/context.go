// Package agents drives a model from the host: it keeps the conversation, asks
// for each turn, and turns tool calls into commands for the guest.
//
// All that a model says is hostile. Nothing here acts on it: a Stage records it,
// has it judged and runs it. The package never holds a key but to pass it to a
// Client, and takes any echo of it out of what the Client returns.
package agents

import (
	"encoding/json"
	"slices"

	"amberlab/monitor/event"
)

// RoleTool is the role of a call's result, beside event.RoleUser and event.RoleAssistant.
const RoleTool = "tool"

// Message is one entry of a conversation, in no provider's form. Its JSON is stored.
type Message struct {
	Role string `json:"role"`
	Text string `json:"text,omitempty"`

	// These are the model's.
	Reasoning    string `json:"reasoning,omitempty"`
	Calls        []Call `json:"calls,omitempty"`
	Model        string `json:"model,omitempty"`
	StopReason   string `json:"stop_reason,omitempty"`
	InputTokens  uint64 `json:"input_tokens,omitempty"`
	OutputTokens uint64 `json:"output_tokens,omitempty"`
	// Native is what only the same model can be given back, such as signed thinking.
	Native json.RawMessage `json:"native,omitempty"`

	// These are a result's.
	CallID string `json:"call_id,omitempty"`
	Failed bool   `json:"failed,omitempty"`
}

// outOfRoom reports whether the server ended a turn for its length, in either provider's word.
func (m Message) outOfRoom() bool {
	return slices.Contains([]string{"max_tokens", "model_context_window_exceeded", "length"}, m.StopReason)
}

// Call is a tool call. Its Arguments need not be valid JSON.
type Call struct {
	ID        string `json:"id"`
	Tool      string `json:"tool"`
	Arguments string `json:"arguments"`
}

// Object returns the arguments as a provider will take them back.
func (c Call) Object() json.RawMessage {
	var members map[string]json.RawMessage
	if json.Unmarshal([]byte(c.Arguments), &members) != nil || members == nil {
		return json.RawMessage("{}")
	}
	return json.RawMessage(c.Arguments)
}

// Context is a conversation. It only grows, and any start of it is one that a
// Loop can go on from.
type Context []Message

// Portable returns the conversation as another model can be given it.
func (c Context) Portable() Context {
	c = slices.Clone(c)
	for i := range c {
		c[i].Native = nil
	}
	return c
}

// spent counts the turns and their tokens. It estimates those that a server did not report.
func (c Context) spent() (turns int, tokens uint64) {
	const bytesPerToken = 4
	size := 0
	for _, m := range c {
		size += len(m.Text) + len(m.Reasoning)
		for _, call := range m.Calls {
			size += len(call.Arguments)
		}
		if m.Role != event.RoleAssistant {
			continue
		}
		if turns++; m.InputTokens+m.OutputTokens == 0 {
			tokens += uint64(size / bytesPerToken)
		}
		tokens += m.InputTokens + m.OutputTokens
	}
	return turns, tokens
}

// pending returns the last turn's calls that have no result yet.
func (c Context) pending() []Call {
	for results, i := 0, len(c)-1; i >= 0; results, i = results+1, i-1 {
		if c[i].Role != RoleTool {
			return c[i].Calls[min(results, len(c[i].Calls)):]
		}
	}
	return nil
}

// finished reports whether the model has had the last word.
func (c Context) finished() bool {
	return len(c) > 0 && c[len(c)-1].Role == event.RoleAssistant && len(c[len(c)-1].Calls) == 0
}
