package agents

import (
	"context"
	"time"
)

// Prompt is a person's message to a model that is at work.
type Prompt struct {
	operator, text string
	last           bool
	answer         chan string
}

// NewPrompt makes one. last says that the model need wait for no other, and
// text may then be empty.
func NewPrompt(operator, text string, last bool) *Prompt {
	return &Prompt{operator: operator, text: text, last: last, answer: make(chan string, 1)}
}

// Answer gives the model's next turn that calls no tool, unless that freezes the run.
func (p *Prompt) Answer() <-chan string { return p.answer }

// listen adds the prompts that have come. A model that has finished waits for one, off the clock.
func (l *Loop) listen(ctx context.Context, clock *Clock) error {
	defer clock.Spare(time.Now())
	patience := time.After(l.Model.Wait)
	for {
		var p *Prompt
		select {
		case p = <-l.Prompts:
		default:
			if !l.Context.finished() || l.dismissed {
				return nil
			}
			select {
			case p = <-l.Prompts:
			case <-patience:
				return nil
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
		l.dismissed = l.dismissed || p.last
		if p.text == "" {
			p.answer <- ""
			continue
		}
		l.heard = append(l.heard, p)
		if err := l.Stage.Record(l.prompt(p.text, p.operator)); err != nil {
			return err
		}
	}
}
