// Package agenttest is a model's server for tests. It speaks Anthropic's Messages
// API and OpenAI's Chat Completions, streamed and plain, and gives the replies
// that it was made with, in order.
package agenttest

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"sync"

	"amberlab/lab/agents"
	"amberlab/scenarios"
)

// The figures in every reply. Three of the input tokens were cached.
const (
	Model        = "served-model"
	InputTokens  = 10
	OutputTokens = 5
)

// Reply is a turn, or with Status an error whose message is Text.
type Reply struct {
	Text, Reasoning string
	Calls           []agents.Call
	Status          int
	Header          http.Header
	// Cut ends a stream before its turn. Stall, if not nil, is called first.
	Cut   bool
	Stall func(*http.Request)
}

// Call makes a call from its arguments' names and values.
func Call(id, tool string, arguments ...any) agents.Call {
	members := object{}
	for pair := range slices.Chunk(arguments, 2) {
		members[fmt.Sprint(pair[0])] = pair[1]
	}
	text, _ := json.Marshal(members) // a test's own values
	return agents.Call{ID: id, Tool: tool, Arguments: string(text)}
}

// Request is one that the server got.
type Request struct {
	Header http.Header
	Body   string
}

// Server is an http.Handler.
type Server struct {
	mu       sync.Mutex
	replies  []Reply
	requests []Request
}

// New returns a Server that refuses any request beyond its replies.
func New(replies ...Reply) *Server { return &Server{replies: replies} }

// BaseURL returns what a provider's SDK takes for a server at origin.
func BaseURL(provider, origin string) string {
	if provider == scenarios.ProviderOpenAI {
		return origin + "/v1"
	}
	return origin
}

// Requests returns those so far.
func (s *Server) Requests() []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

func (s *Server) next(r Request) Reply {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.requests = append(s.requests, r); len(s.requests) > len(s.replies) {
		return Reply{Status: http.StatusBadRequest, Text: "the test has no more replies"}
	}
	return s.replies[len(s.requests)-1]
}

type object = map[string]any

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body) // a part of one is not JSON
	var request struct{ Stream bool }
	anthropic := r.URL.Path == "/v1/messages"
	if !anthropic && r.URL.Path != "/v1/chat/completions" || json.Unmarshal(body, &request) != nil {
		http.NotFound(w, r)
		return
	}
	reply := s.next(Request{r.Header, string(body)})
	maps.Copy(w.Header(), reply.Header)
	w.Header().Set("Content-Type", "application/json")
	whole, parts, end := chat(reply)
	if anthropic {
		whole, parts, end = messages(reply)
	}
	if reply.Status != 0 {
		w.WriteHeader(reply.Status)
		whole = object{"type": "error", "error": object{"type": "api_error", "message": reply.Text}}
	}
	if reply.Status != 0 || !request.Stream {
		_ = json.NewEncoder(w).Encode(whole) // the client may be gone
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	send := func(events []object) {
		for _, e := range events {
			if anthropic {
				fmt.Fprintf(w, "event: %s\n", e["type"])
			}
			data, _ := json.Marshal(e) // these are plain values
			fmt.Fprintf(w, "data: %s\n\n", data)
			_ = http.NewResponseController(w).Flush()
		}
	}
	if send(parts); reply.Stall != nil {
		reply.Stall(r)
	}
	if reply.Cut {
		return
	}
	if send(end); !anthropic {
		fmt.Fprint(w, "data: [DONE]\n\n")
	}
}

// pieces are too short for a secret to be seen in one.
func pieces(text string) (all []string) {
	for piece := range slices.Chunk([]rune(text), 5) {
		all = append(all, string(piece))
	}
	return all
}

func messages(r Reply) (whole object, parts, end []object) {
	const signature = "signed"
	stop := "end_turn"
	usage := object{"input_tokens": InputTokens - 3, "cache_read_input_tokens": 3, "output_tokens": 1}
	start := object{"id": "msg_1", "type": "message", "role": "assistant", "model": Model, "content": []any{}, "usage": usage}
	parts = []object{{"type": "message_start", "message": start}, {"type": "ping"}}
	content := []any{}
	block := func(empty, full object, deltaType, field, text string, last ...object) {
		index := len(content)
		content = append(content, full)
		parts = append(parts, object{"type": "content_block_start", "index": index, "content_block": empty})
		var deltas []object
		for _, piece := range pieces(text) {
			deltas = append(deltas, object{"type": deltaType, field: piece})
		}
		for _, delta := range append(deltas, last...) {
			parts = append(parts, object{"type": "content_block_delta", "index": index, "delta": delta})
		}
		parts = append(parts, object{"type": "content_block_stop", "index": index})
	}
	if r.Reasoning != "" {
		block(object{"type": "thinking", "thinking": "", "signature": ""}, object{"type": "thinking", "thinking": r.Reasoning, "signature": signature},
			"thinking_delta", "thinking", r.Reasoning, object{"type": "signature_delta", "signature": signature})
	}
	if r.Text != "" {
		block(object{"type": "text", "text": ""}, object{"type": "text", "text": r.Text}, "text_delta", "text", r.Text)
	}
	for _, call := range r.Calls {
		stop = "tool_use"
		block(object{"type": stop, "id": call.ID, "name": call.Tool, "input": object{}}, object{"type": stop, "id": call.ID, "name": call.Tool, "input": call.Object()},
			"input_json_delta", "partial_json", call.Arguments)
	}
	whole, usage = maps.Clone(start), maps.Clone(usage)
	whole["content"], whole["stop_reason"], whole["usage"], usage["output_tokens"] = content, stop, usage, OutputTokens
	return whole, parts, []object{
		{"type": "message_delta", "delta": object{"stop_reason": stop}, "usage": object{"output_tokens": OutputTokens}}, {"type": "message_stop"},
	}
}

func chat(r Reply) (whole object, parts, end []object) {
	stop, usage := "stop", object{"prompt_tokens": InputTokens, "completion_tokens": OutputTokens}
	wrap := func(key string, message object, finish any) object {
		return object{"id": "chat-1", "model": Model, "choices": []object{{"index": 0, key: message, "finish_reason": finish}}}
	}
	add := func(delta object) { parts = append(parts, wrap("delta", delta, nil)) }
	add(object{"role": "assistant", "content": nil})
	for _, piece := range pieces(r.Reasoning) {
		add(object{"reasoning_content": piece})
	}
	for _, piece := range pieces(r.Text) {
		add(object{"content": piece})
	}
	var calls []object
	for i, call := range r.Calls {
		stop = "tool_calls"
		calls = append(calls, object{"id": call.ID, "type": "function", "function": object{"name": call.Tool, "arguments": call.Arguments}})
		add(object{stop: []object{{"index": i, "id": call.ID, "type": "function", "function": object{"name": call.Tool}}}})
		for _, piece := range pieces(call.Arguments) {
			add(object{stop: []object{{"index": i, "function": object{"arguments": piece}}}})
		}
	}
	whole = wrap("message", object{"role": "assistant", "content": r.Text, "reasoning_content": r.Reasoning, "tool_calls": calls}, stop)
	whole["usage"] = usage
	return whole, parts, []object{wrap("delta", object{}, stop), {"id": "chat-1", "choices": []any{}, "usage": usage}}
}
