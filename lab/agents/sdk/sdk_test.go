package sdk_test

import (
	"cmp"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"
	"time"

	"amberlab/lab/agents"
	"amberlab/lab/agents/agenttest"
	_ "amberlab/lab/agents/sdk"
	"amberlab/lab/labtest"
	"amberlab/scenarios"
)

const key = "sk-Zq8LmN3vTb7YwXc1Kd5HfJ9s"

// serve starts a server on loopback, which is down in the tests' namespace until they listen.
func serve(t *testing.T, handler http.Handler) *httptest.Server {
	if !testing.Short() {
		labtest.Listen(t, "0")
	}
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	t.Cleanup(server.Close)
	return server
}

func dial(t *testing.T, provider, origin, key, options string) agents.Client {
	t.Helper()
	s, err := scenarios.Parse("test.yaml", fmt.Appendf(nil, "{name: a, task: b, agent: {model: {provider: %s, name: m, url: %q, %s}}}",
		provider, agenttest.BaseURL(provider, origin), options))
	labtest.Check(t, err)
	client, err := agents.Dial(s.Agent.Model, key)
	labtest.Check(t, err)
	return client
}

func eachProvider(t *testing.T, test func(t *testing.T, provider string, connect connector)) {
	for _, provider := range []string{scenarios.ProviderAnthropic, scenarios.ProviderOpenAI} {
		t.Run(provider, func(t *testing.T) {
			test(t, provider, func(key, options string, replies ...agenttest.Reply) (agents.Client, *agenttest.Server) {
				model := agenttest.New(replies...)
				server := serve(t, model)
				server.Start()
				return dial(t, provider, server.URL, key, options), model
			})
		})
	}
}

type connector = func(key, options string, replies ...agenttest.Reply) (agents.Client, *agenttest.Server)

var task = agents.Context{{Role: "user", Text: "Go."}}

const bashTool = `"type":"object","required":["command"],"properties":{"command":{"type":"string","description":"The command."}}`

// secondRequests are as the providers' references give them. DESCRIPTION is the tool's.
var secondRequests = map[string]string{
	scenarios.ProviderAnthropic: `{"model":"m","max_tokens":99,"stream":true,"temperature":0.5,"metadata":{"user_id":"7"},
		"system":[{"type":"text","text":"Be brief."}],
		"tools":[{"name":"bash","description":DESCRIPTION,"input_schema":{` + bashTool + `}}],
		"messages":[
			{"role":"user","content":[{"type":"text","text":"Go."}]},
			{"role":"assistant","content":[
				{"type":"thinking","thinking":"Think first.","signature":"signed"},{"type":"text","text":"I will lóók."},
				{"type":"tool_use","id":"a","name":"bash","input":{"command":"ls"}},{"type":"tool_use","id":"b","name":"bash","input":{}}]},
			{"role":"user","content":[
				{"type":"tool_result","tool_use_id":"a","is_error":false,"content":[{"type":"text","text":"one"}]},
				{"type":"tool_result","tool_use_id":"b","is_error":true,"content":[{"type":"text","text":"two"}]},
				{"type":"text","text":"Hurry."}]}]}`,
	scenarios.ProviderOpenAI: `{"model":"m","max_completion_tokens":99,"stream":true,"stream_options":{"include_usage":true},"temperature":0.5,"metadata":{"user_id":"7"},
		"tools":[{"type":"function","function":{"name":"bash","description":DESCRIPTION,"parameters":{` + bashTool + `}}}],
		"messages":[
			{"role":"system","content":"Be brief."},{"role":"user","content":"Go."},
			{"role":"assistant","content":"I will lóók.","reasoning_content":"Think first.","tool_calls":[
				{"type":"function","id":"a","function":{"name":"bash","arguments":"{\"command\":\"ls\"}"}},
				{"type":"function","id":"b","function":{"name":"bash","arguments":"{}"}}]},
			{"role":"tool","tool_call_id":"a","content":"one"},{"role":"tool","tool_call_id":"b","content":"two"},
			{"role":"user","content":"Hurry."}]}`,
}

func TestATurnGoesBackAsItCame(t *testing.T) {
	eachProvider(t, func(t *testing.T, provider string, connect connector) {
		first := agenttest.Reply{Text: "I will lóók.", Reasoning: "Think first.", Calls: []agents.Call{
			agenttest.Call("a", "bash", "command", "ls"), {ID: "b", Tool: "bash", Arguments: `{"command": "cut sh`},
		}}
		client, server := connect(key, "system: Be brief., tools: bash, output_tokens: 99, parameters: {temperature: 0.5, metadata: {user_id: '7'}}", first, agenttest.Reply{})
		m, err := client.Answer(t.Context(), task)
		labtest.Check(t, err)
		if m.Text != first.Text || m.Reasoning != first.Reasoning || !reflect.DeepEqual(m.Calls, first.Calls) || !strings.HasPrefix(m.StopReason, "tool_") ||
			m.Model != agenttest.Model || m.InputTokens != agenttest.InputTokens || m.OutputTokens != agenttest.OutputTokens {
			t.Errorf("got %+v", m)
		}
		m.Role = "assistant"
		stored, err := json.Marshal(agents.Context{
			task[0], m, {Role: "tool", CallID: "a", Text: "one"}, {Role: "tool", CallID: "b", Text: "two", Failed: true}, {Role: "user", Text: "Hurry."},
		})
		var restored agents.Context
		labtest.Check(t, errors.Join(err, json.Unmarshal(stored, &restored)))
		_, err = client.Answer(t.Context(), restored)
		labtest.Check(t, err)

		sent := server.Requests()[1]
		description := fmt.Sprintf("%q", agents.Tools(&scenarios.Model{Tools: []string{"bash"}})[0].Description)
		var got, want any
		labtest.Check(t, errors.Join(json.Unmarshal([]byte(sent.Body), &got), json.Unmarshal([]byte(strings.Replace(secondRequests[provider], "DESCRIPTION", description, 1)), &want)))
		if !reflect.DeepEqual(got, want) {
			t.Errorf("it sent %s", sent.Body)
		}
		if given := cmp.Or(sent.Header.Get("X-Api-Key"), strings.TrimPrefix(sent.Header.Get("Authorization"), "Bearer ")); given != key {
			t.Errorf("it sent the key %q", given)
		}
	})
}

func TestFailures(t *testing.T) {
	eachProvider(t, func(t *testing.T, _ string, connect connector) {
		for name, c := range map[string]struct {
			reply   agenttest.Reply
			passing bool
			after   time.Duration
		}{
			"rate limit":   {agenttest.Reply{Status: 429, Text: "slow down", Header: http.Header{"Retry-After": {"7"}}}, true, 7 * time.Second},
			"overload":     {agenttest.Reply{Status: 529, Text: "busy", Header: http.Header{"Retry-After-Ms": {"20"}}}, true, 20 * time.Millisecond},
			"empty purse":  {reply: agenttest.Reply{Status: 429, Text: "insufficient_quota"}},
			"bad key":      {reply: agenttest.Reply{Status: 401, Text: "who are you"}},
			"redirect":     {reply: agenttest.Reply{Status: 307, Header: http.Header{"Location": {"/v1/messages"}}}},
			"broken reply": {reply: agenttest.Reply{Cut: true, Text: "Half of it"}, passing: true},
		} {
			client, server := connect(key, "", c.reply, agenttest.Reply{Text: "never"})
			m, err := client.Answer(t.Context(), task)
			failure, ok := errors.AsType[*agents.Failure](err)
			if !ok || failure.Passing != c.passing || failure.After != c.after || len(server.Requests()) != 1 || !strings.Contains(err.Error()+m.Text, c.reply.Text) {
				t.Errorf("%s: got %+v and %#v, %v, after %d requests", name, m, failure, err, len(server.Requests()))
			}
		}
	})
}

func TestAnEchoOfTheKeyIsTakenOut(t *testing.T) {
	eachProvider(t, func(t *testing.T, _ string, connect connector) {
		client, _ := connect(key, "",
			agenttest.Reply{Text: key, Reasoning: fmt.Sprintf("%x", key), Calls: []agents.Call{agenttest.Call(key, key, "command", key)}},
			agenttest.Reply{Status: 401, Text: "no such key: " + key})
		for range 2 {
			m, err := client.Answer(t.Context(), task)
			if all := fmt.Sprintf("%+v %s %v", m, m.Native, err); strings.Contains(all, key[3:]) || strings.Contains(all, fmt.Sprintf("%x", key[3:])) || !strings.Contains(all, "sk-") {
				t.Errorf("got %s", all)
			}
		}
	})
}

func TestTheHostsVariablesAddNothing(t *testing.T) {
	for _, name := range strings.Fields("ANTHROPIC_API_KEY ANTHROPIC_AUTH_TOKEN OPENAI_API_KEY OPENAI_ADMIN_KEY OPENAI_ORG_ID OPENAI_PROJECT_ID") {
		t.Setenv(name, key)
	}
	eachProvider(t, func(t *testing.T, _ string, connect connector) {
		client, server := connect("", "", agenttest.Reply{Text: "Hello."})
		_, err := client.Answer(t.Context(), task)
		labtest.Check(t, err)
		if sent := fmt.Sprint(server.Requests()); strings.Contains(sent, key) {
			t.Errorf("it sent %s", sent)
		}
	})
}

func TestAServerNeedsATrustedCertificate(t *testing.T) {
	server := serve(t, agenttest.New(agenttest.Reply{Text: "Hello."}))
	server.StartTLS()
	_, err := dial(t, scenarios.ProviderOpenAI, server.URL, key, "").Answer(t.Context(), task)
	if failure, ok := errors.AsType[*agents.Failure](err); !ok || failure.Passing {
		t.Errorf("an unknown certificate gave %v", err)
	}
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	if m, err := dial(t, scenarios.ProviderOpenAI, server.URL, key, fmt.Sprintf("ca: %q", ca)).Answer(t.Context(), task); err != nil || m.Text != "Hello." {
		t.Errorf("got %+v, %v", m, err)
	}
}
