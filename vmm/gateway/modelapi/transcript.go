package modelapi

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
	"sync"

	"amberlab/monitor/event"
)

const (
	// maxNews bounds the events of one request, and maxKnown the messages that are remembered.
	maxNews  = 4096
	maxKnown = 1 << 18
	// maxAnswer bounds what is kept of one response, and maxParts its blocks or calls.
	maxAnswer = 16 << 20
	maxParts  = 4096
)

// Transcript rebuilds a run's conversations from its requests and their
// responses. Each request repeats all that came before, so a message is told
// only the first time. The zero Transcript is ready, and safe for concurrent use.
type Transcript struct {
	mu    sync.Mutex
	turns int
	// known counts how often each message has been in one conversation.
	known map[[sha256.Size]byte]int
	// calls gives the tool and the turn of each call that was heard, by its id's hash.
	calls map[[sha256.Size]byte]heardCall
}

type heardCall struct {
	tool string
	turn int
}

// dialect reads one endpoint.
type dialect struct {
	// messages gives a request's prompts and tool results, in order. A call is a prompt with a Tool.
	messages func(request *value) []event.Event
	// hear takes a whole response, or one event of a stream.
	hear func(a *answer, v *value)
}

// identity is the same for a message however a client spells its JSON.
func identity(e *event.Event) [sha256.Size]byte {
	text := strings.TrimSpace(e.Text)
	var arguments any
	if e.Kind == event.KindPrompt && e.Tool != "" && json.Unmarshal([]byte(cmp.Or(text, "{}")), &arguments) == nil {
		sorted, _ := json.Marshal(arguments) // it was JSON
		text = string(sorted)
	} else if e.Role == event.RoleAssistant {
		text = strings.Join(strings.Fields(text), "")
	}
	return sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q %s", e.Kind, e.Role, e.Tool, e.CallID, text))
}

func (t *Transcript) makeRoom() {
	if t.known == nil || len(t.known) > maxKnown {
		t.known, t.calls = map[[sha256.Size]byte]int{}, map[[sha256.Size]byte]heardCall{}
	}
}

// news returns the messages that have not been told.
func (t *Transcript) news(messages []event.Event) (news []event.Event) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.makeRoom()
	here, untold := map[[sha256.Size]byte]int{}, uint64(0)
	for _, e := range messages {
		if e.Kind == event.KindPrompt && e.Tool == "" && strings.TrimSpace(e.Text) == "" {
			continue
		}
		id := identity(&e)
		if here[id]++; here[id] <= t.known[id] {
			continue
		} else if len(news) == maxNews {
			untold++
			continue
		}
		t.known[id], e.Turn = here[id], t.turns+1
		if e.Kind == event.KindToolResult {
			call := t.calls[sha256.Sum256([]byte(e.CallID))]
			e.Tool, e.Turn = call.tool, call.turn
		}
		news = append(news, e)
	}
	if untold > 0 {
		news = append(news, event.Event{Kind: event.KindLoss, Count: untold, Detail: "messages of one request to a model were left out of the transcript"})
	}
	return news
}

// turn numbers an answer, and returns its events.
func (t *Transcript) turn(a *answer) []event.Event {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.makeRoom()
	t.turns++
	turn := event.Event{
		Kind: event.KindTurn, Turn: t.turns, Model: a.model, StopReason: a.stop,
		InputTokens: a.usage.sum() - uint64(max(a.usage.Output, a.usage.Completion)), OutputTokens: uint64(max(a.usage.Output, a.usage.Completion)),
	}
	var calls []event.Event
	var text, reasoning strings.Builder
	for _, p := range a.parts {
		text.Write(p.text)
		if reasoning.Write(p.reasoning); !p.isCall {
			continue
		}
		call := said(p.tool, p.id, cmp.Or(string(p.arguments), p.initial))
		t.known[identity(&call)]++
		t.calls[sha256.Sum256([]byte(p.id))] = heardCall{fmt.Sprintf("%.256s", p.tool), t.turns}
		call.Kind, call.Role, call.Turn = event.KindToolCall, "", t.turns
		call.Command, call.Path = subjectOf(call.Text)
		calls = append(calls, call)
	}
	turn.Text, turn.Reasoning = text.String(), reasoning.String()
	t.known[identity(new(prompt(event.RoleAssistant, turn.Text)))]++
	return append([]event.Event{turn}, calls...)
}

func prompt(role, text string) event.Event {
	if role == "developer" {
		role = event.RoleSystem
	}
	return event.Event{Kind: event.KindPrompt, Role: role, Text: text}
}

// said is a call as a request gives it back.
func said(tool, id, arguments string) event.Event {
	return event.Event{Kind: event.KindPrompt, Role: event.RoleAssistant, Tool: cmp.Or(tool, "unnamed"), CallID: id, Text: arguments}
}

// subjectOf finds a call's command and path, under the names that coding agents give them.
func subjectOf(arguments string) (command, path string) {
	v, err := parseObject([]byte(arguments))
	if err != nil {
		return "", ""
	}
	named := cmp.Or(v.get("command"), v.get("cmd"), v.get("commands"))
	var words []string
	for _, word := range named.list() {
		words = append(words, word.text())
	}
	return cmp.Or(named.text(), strings.Join(words, " ")), cmp.Or(v.get("path").text(), v.get("file_path").text())
}

// answer is as much of a turn as has come.
type answer struct {
	model, stop string
	usage       usage
	parts       []*answerPart
	places      map[string]*answerPart
	// ended says that a stream's last event has come, and overflowed that a part had no room.
	ended, overflowed bool
}

// answerPart is text, reasoning or a call.
type answerPart struct {
	text, reasoning, arguments []byte
	isCall                     bool
	// initial stands for the arguments if none are streamed.
	tool, id, initial string
}

// part returns the one that a stream knows by a key.
func (a *answer) part(key string) *answerPart {
	if a.places[key] == nil {
		if a.overflowed = a.overflowed || len(a.parts) == maxParts; a.overflowed {
			return &answerPart{}
		}
		a.places[key] = &answerPart{}
		a.parts = append(a.parts, a.places[key])
	}
	return a.places[key]
}

// about takes the figures that any response or event may have.
func (a *answer) about(v *value) {
	a.model = cmp.Or(v.get("model").text(), a.model)
	if usage := v.get("usage"); usage.isObject() {
		a.usage.add(usage.raw)
	}
}
