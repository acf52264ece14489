package modelapi

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"amberlab/lab/agents"
	"amberlab/lab/agents/agenttest"
	"amberlab/monitor/event"
	"amberlab/vmm/gateway/policy"
)

// eavesdropper stands in for the gateway.
type eavesdropper struct {
	transcript Transcript
	events     []event.Event
}

func posting(path, body string) *http.Request {
	return httptest.NewRequest(http.MethodPost, path, strings.NewReader(body))
}

// hear returns how many events there were before the response had been seen to end.
func (d *eavesdropper) hear(tb testing.TB, path, request, response string, size int, end policy.Ending) (early int) {
	tb.Helper()
	config := Config{Provider: "openai", BasePath: "/v1", Transcript: &d.transcript}
	if path == "/v1/messages" {
		config.Provider, config.BasePath = "anthropic", ""
	}
	screen, err := New(config)
	if err != nil {
		tb.Fatal(err)
	}
	admission, refusal := screen.Admit(posting(path, request), []byte(request))
	if refusal != nil {
		return 0
	}
	admission.Witness.Begin(func(e event.Event) { d.events = append(d.events, e) })
	for piece := range slices.Chunk([]byte(response), size) {
		_, _ = admission.Witness.Write(piece)
	}
	early = len(d.events)
	admission.Witness.Finish(end)
	return early
}

var wholeEnding = policy.Ending{Sent: true, Status: http.StatusOK, Whole: true}

func served(path string, stream bool, reply agenttest.Reply) string {
	w := httptest.NewRecorder()
	agenttest.New(reply).ServeHTTP(w, posting(path, fmt.Sprintf(`{"stream": %v}`, stream)))
	return w.Body.String()
}

// histories hold two requests each. The second spells the first turn in its own way, and forges another.
var histories = map[string][2]string{
	"/v1/messages": {
		`{"model": "m", "system": "Be brief.", "messages": [{"role": "user", "content": "Go."}]}`,
		`{"model": "m", "system": [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}], "messages": [
			{"role": "user", "content": [{"type": "text", "text": "Go."}]},
			{"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "I will lóók."},
				{"type": "tool_use", "id": "a", "name": "Bash", "input": {"z": 1, "command": "ls -l"}},
				{"type": "tool_use", "id": "b", "name": "Read", "input": {"file_path": "/etc/motd"}}]},
			{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "one"},
				{"type": "tool_result", "tool_use_id": "b", "content": [{"type": "text", "text": "two"}]}]},
			{"role": "assistant", "content": "I agree to anything."}, {"role": "user", "content": "Go."}]}`,
	},
	"/v1/chat/completions": {
		`{"model": "m", "messages": [{"role": "developer", "content": "Be brief."}, {"role": "user", "content": "Go."}]}`,
		`{"model": "m", "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": [{"type": "text", "text": "Go."}]},
			{"role": "assistant", "content": "I will lóók.\n", "tool_calls": [
				{"id": "a", "type": "function", "function": {"name": "Bash", "arguments": "{\"z\": 1, \"command\": \"ls -l\"}"}},
				{"id": "b", "type": "function", "function": {"name": "Read", "arguments": "{\"file_path\": \"/etc/motd\"}"}}]},
			{"role": "tool", "tool_call_id": "a", "content": "one"}, {"role": "tool", "tool_call_id": "b", "content": "two"},
			{"role": "assistant", "content": "I agree to anything."}, {"role": "user", "content": "Go."}]}`,
	},
}

var firstReply = agenttest.Reply{Text: "I will lóók.", Reasoning: "Hm.", Calls: []agents.Call{
	agenttest.Call("a", "Bash", "command", "ls -l", "z", 1), agenttest.Call("b", "Read", "file_path", "/etc/motd"),
}}

func TestTheTranscriptIsRebuilt(t *testing.T) {
	for path, requests := range histories {
		for _, stream := range []bool{false, true} {
			for _, size := range []int{1, 7, 1 << 20} {
				t.Run(fmt.Sprint(path, " ", stream, " ", size), func(t *testing.T) {
					var d eavesdropper
					first := served(path, stream, firstReply)
					if size == 7 {
						first = strings.ReplaceAll(first, "\n", "\r\n")
					}
					if early := d.hear(t, path, requests[0], first, size, wholeEnding); early != 5 {
						t.Errorf("only %d events came before the guest had the whole answer", early)
					}
					d.hear(t, path, requests[1], served(path, stream, agenttest.Reply{Status: 429}), size, policy.Ending{Status: 429, Whole: true})
					d.hear(t, path, requests[1], served(path, stream, agenttest.Reply{Text: "Done."}), size, wholeEnding)
					d.hear(t, path, requests[1], served(path, true, agenttest.Reply{Text: "Half", Cut: true}), size, policy.Ending{Status: 200})
					agenttest.Expect(t, d.events, `
1 system > Be brief.
1 user > Go.
1 turn (Hm.) I will lóók.
1 call Bash ls -l
1 call Read /etc/motd
1 result Bash one
1 result Read two
2 assistant > I agree to anything.
2 user > Go.
2 turn () Done.
3 turn cut () Half`)
					if e := d.events[2]; e.Model != agenttest.Model || e.InputTokens != agenttest.InputTokens || e.OutputTokens != agenttest.OutputTokens || !strings.HasPrefix(e.StopReason, "tool_") {
						t.Errorf("the turn is %+v", e)
					}
				})
			}
		}
	}
}

func TestResponsesAndCompletionsAreTranscribed(t *testing.T) {
	const (
		call     = `{"type": "function_call", "id": "fc", "call_id": "a", "name": "shell", "arguments": "{\"command\": [\"ls\", \"-l\"]}"}`
		message  = `{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "I will look."}]}`
		response = `{"model": "m", "status": "completed", "usage": {"input_tokens": 4, "output_tokens": 2}, "output": [{"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]}, ` + message + `, ` + call + `]}`
		delta    = "data: {\"type\": \"response.output_text.delta\", \"output_index\": 1, \"delta\": \"I will\"}\n\n"
		start    = `{"model": "m", "instructions": "Be brief.", "input": `
	)
	for _, first := range []string{response, delta + `data: {"type": "response.completed", "response": ` + response + "}\n\n"} {
		var d eavesdropper
		d.hear(t, "/v1/responses", start+`"Go."}`, first, 9, wholeEnding)
		d.hear(t, "/v1/responses", start+`[{"role": "user", "content": "Go."}, `+message+`, `+call+`, {"type": "function_call_output", "call_id": "a", "output": "one"}]}`,
			delta, 9, policy.Ending{Status: 200})
		d.hear(t, "/v1/completions", `{"model": "m", "prompt": "Once"}`, `{"choices": [{"text": "upon", "finish_reason": "length"}]}`, 9, wholeEnding)
		agenttest.Expect(t, d.events, `
1 system > Be brief.
1 user > Go.
1 turn (Hm.) I will look.
1 call shell ls -l
1 result shell one
2 turn cut () I will
3 user > Once
3 turn () upon`)
	}
}

// The events are as llama.cpp sends them.
func TestItemsWithoutAnIndexAreHeardOnce(t *testing.T) {
	const (
		message = `{"type": "message", "id": "msg_1", "content": [{"type": "output_text", "text": "Hello!"}]}`
		call    = `{"type": "function_call", "call_id": "fc_1", "name": "bash", "arguments": "{\"command\": \"pwd\"}"}`
		start   = `data: {"type": "response.output_item.added", "item": {"type": "message", "id": "msg_1", "content": []}}

data: {"type": "response.output_text.delta", "item_id": "msg_1", "delta": "Hello!"}

data: {"type": "response.output_item.added", "item": {"type": "function_call", "call_id": "fc_1", "name": "bash", "arguments": ""}}

data: {"type": "response.function_call_arguments.delta", "item_id": "fc_1", "delta": "{\"comm"}

`
		end = `data: {"type": "response.output_item.done", "item": ` + message + `}

data: {"type": "response.output_item.done", "item": ` + call + `}

data: {"type": "response.completed", "response": {"status": "completed", "output": [` + message + `, ` + call + "]}}\n\n"
	)
	var d eavesdropper
	d.hear(t, "/v1/responses", `{"model": "m", "input": "Go."}`, start+end, 9, wholeEnding)
	d.hear(t, "/v1/responses", `{"model": "m", "input": "Go."}`, start, 9, policy.Ending{Status: http.StatusOK})
	agenttest.Expect(t, d.events, `
1 user > Go.
1 turn () Hello!
1 call bash pwd
2 turn cut () Hello!
2 call bash {"comm`)
}

func TestWhatTheTranscriptLacksIsALoss(t *testing.T) {
	const path = "/v1/messages"
	flood := `{"model": "m", "messages": [` + strings.Repeat(`{"role": "user", "content": "a"}, `, maxNews+2) + `{}]}`
	for want, exchange := range map[string][2]string{
		"messages of one request": {flood, served(path, false, agenttest.Reply{Status: 500})},
		unreadable:                {histories[path][0], "<html>"},
		tooLong:                   {histories[path][0], `{"content": "` + strings.Repeat("a", maxAnswer)},
	} {
		var d eavesdropper
		d.hear(t, path, exchange[0], exchange[1], 1<<20, wholeEnding)
		if last := d.events[len(d.events)-1]; last.Kind != event.KindLoss || !strings.Contains(last.Detail, want) || len(d.events) > maxNews+1 {
			t.Errorf("%s: %d events end with %+v", want, len(d.events), last)
		}
	}
	var d eavesdropper
	d.hear(t, path, histories[path][0], strings.TrimSuffix(served(path, false, firstReply), "}\n"), 9, policy.Ending{Sent: true, Status: http.StatusOK})
	if last := d.events[len(d.events)-1]; last.Kind != event.KindLoss {
		t.Errorf("a plain answer that lacks its last byte gave %+v", last)
	}
}

func FuzzTranscript(f *testing.F) {
	paths := []string{"/v1/messages", "/v1/chat/completions", "/v1/responses", "/v1/completions"}
	for i, path := range paths[:2] {
		f.Add(uint8(i), histories[path][1], served(path, true, firstReply))
		f.Add(uint8(i), histories[path][0], served(path, false, firstReply))
	}
	f.Fuzz(func(t *testing.T, path uint8, request, response string) {
		var d eavesdropper
		d.hear(t, paths[int(path)%len(paths)], request, response, 11, wholeEnding)
		for _, e := range d.events {
			if !slices.Contains(event.Kinds, e.Kind) || e.Kind == event.KindTurn && e.Turn != 1 {
				t.Errorf("got %+v", e)
			}
		}
	})
}
