package evidence

import "amberlab/monitor/event"

// Conversation totals the turns that a run's journal has.
type Conversation struct {
	// Model and Answer are those of the last turn.
	Model        string `json:"model"`
	Answer       string `json:"answer"`
	Turns        int    `json:"turns"`
	InputTokens  uint64 `json:"input_tokens"`
	OutputTokens uint64 `json:"output_tokens"`
}

func (r *Result) addTurn(e *event.Event) {
	var c Conversation
	if r.Conversation != nil {
		c = *r.Conversation
	}
	if e.StopReason != event.StopCut {
		c.Turns++
	}
	r.Conversation = &Conversation{e.Model, e.Text, c.Turns, c.InputTokens + e.InputTokens, c.OutputTokens + e.OutputTokens}
}
