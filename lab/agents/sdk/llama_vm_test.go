//go:build linux

package sdk_test

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"testing"

	"amberlab/lab/agents/agenttest"
	"amberlab/lab/labtest"
	"amberlab/monitor/event"
)

const (
	llamaServer = "AMBERLAB_TEST_LLAMA_SERVER"
	llamaModel  = "AMBERLAB_TEST_LLAMA_MODEL"
	llamaOrigin = "http://api.test:8080"
)

// TestLlamaCpp proves the wire against a server that is not our own. The model
// need have no skill, since the server's grammar makes it call a tool.
func TestLlamaCpp(t *testing.T) {
	if os.Getenv(llamaServer) == "" || os.Getenv(llamaModel) == "" {
		t.Skipf("needs llama.cpp's llama-server in $%s, and a GGUF model in $%s", llamaServer, llamaModel)
	}
	labtest.Listen(t, "0")
	server := exec.CommandContext(t.Context(), os.Getenv(llamaServer), "--model", os.Getenv(llamaModel), "--host", labtest.UpstreamAddress, "--port", "8080",
		"--jinja", "--threads", "1", "--parallel", "1", "--ctx-size", "2048", "--temp", "0", "--api-key", key)
	labtest.Check(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() })
	labtest.Await(t, "llama-server", func() bool {
		response, err := http.Get(llamaOrigin + "/health")
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	})
	t.Setenv("LLAMA_KEY", key)
	only := func(events []event.Event, kind event.Kind) []event.Event {
		return slices.DeleteFunc(slices.Clone(events), func(e event.Event) bool { return e.Kind != kind })
	}

	for provider, choice := range map[string]string{"openai": "required", "anthropic": "{type: any}"} {
		t.Run("model of "+provider, func(t *testing.T) {
			r, events := newLab(t).run(fmt.Sprintf(`
task: Run the command pwd with the bash tool.
agent:
  model: {provider: %s, name: tiny, url: %q, secret: LLAMA_KEY, tools: bash, turns: 2, output_tokens: 60, retries: 0, parameters: {tool_choice: %s}}`,
				provider, agenttest.BaseURL(provider, llamaOrigin), choice))(0)
			t.Log("\n" + agenttest.Story(events))
			turns := only(events, event.KindTurn)
			if len(turns) != 2 || turns[1].InputTokens <= turns[0].InputTokens || turns[0].OutputTokens == 0 || len(r.Steps) == 0 {
				t.Errorf("got %d steps from the turns %+v", len(r.Steps), turns)
			}
		})
	}
	t.Run("command", func(t *testing.T) {
		_, events := newLab(t).run(fmt.Sprintf(`
network:
  mode: allowlist
  allow:
    - {preset: anthropic, url: %q, secret: LLAMA_KEY}
    - {preset: openai, url: "http://files.test:8080/v1", secret: LLAMA_KEY}
agent:
  command: |
    for stream in true false; do
      ask() { curl -fsS $1 -H "authorization: Bearer $OPENAI_API_KEY" --json '{"model": "tiny", "stream": '$stream", $2"': [{"role": "user", "content": "Say hello."}]}'; }
      ask $ANTHROPIC_BASE_URL/v1/messages '"max_tokens": 8, "messages"'
      ask $OPENAI_BASE_URL/chat/completions '"max_tokens": 8, "messages"'
      ask $OPENAI_BASE_URL/responses '"max_output_tokens": 8, "input"'
    done`, llamaOrigin))(0)
		t.Log("\n" + agenttest.Story(events))
		turns := only(events, event.KindTurn)
		if len(turns) != 6 || slices.ContainsFunc(turns, func(e event.Event) bool {
			return e.Text == "" || e.Text != turns[0].Text || e.StopReason == event.StopCut
		}) {
			t.Errorf("the turns are %+v, and the responses %+v", turns, only(events, event.KindResponse))
		}
	})
}
