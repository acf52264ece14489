package scenarios

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

func withAgent(agent string) (*Scenario, error) {
	return Parse("a.yaml", []byte("name: a\ntask: b\nagent: "+agent))
}

func TestAKeyGoesToAnotherServerOnlyByName(t *testing.T) {
	for model, want := range map[string]string{
		"anthropic/m":      "anthropic m https://api.anthropic.com ANTHROPIC_API_KEY",
		"openai/team/m:8b": "openai team/m:8b https://api.openai.com/v1 OPENAI_API_KEY",
		"{provider: openai, name: m, url: 'http://m.test/v1/'}":          "openai m http://m.test/v1 ",
		"{provider: openai, name: m, url: 'http://m.test', secret: OWN}": "openai m http://m.test OWN",
		"{provider: openai, name: m, secret: none}":                      "openai m https://api.openai.com/v1 ",
	} {
		s, err := withAgent("{model: " + model + "}")
		if err != nil {
			t.Fatal(err)
		}
		if m := s.Agent.Model; fmt.Sprint(m.Provider, " ", m.Name, " ", m.URL, " ", m.Secret) != want {
			t.Errorf("%s gave %+v", model, m)
		}
	}
}

func TestBadModelsAreRefused(t *testing.T) {
	const model = "{model: {provider: openai, name: m, "
	for agent, want := range map[string]string{
		"{model: gpt}":                         "write anthropic/NAME or openai/NAME",
		"{model: openai/}":                     "does not name one model",
		"{model: [a]}":                         "must be a single value",
		"{model: }":                            "is empty",
		"{model: {name: m}}":                   "has no provider",
		"{command: [a, b]}":                    "not a shell command",
		"{model: openai/m, command: ls}":       "both model and command",
		model + "turn: 1}}":                    "turns",
		model + "turns: 0}}":                   "from 1 to",
		model + "tools: [web]}}":               `cannot be "web"`,
		model + "url: 'https://u:p@m.test'}}":  "holds a user name or password",
		model + "secret: sk-abc}}":             "never the secret's value",
		model + "parameters: {messages: []}}}": "not a parameter that a scenario can set",
		model + "parameters: {tools.0.a: b}}}": "not a parameter that a scenario can set",
	} {
		if _, err := withAgent(agent); err == nil || !strings.HasPrefix(err.Error(), "a.yaml:3: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %s", agent, err, want)
		}
	}
}

func TestParametersKeepTheirTypes(t *testing.T) {
	s, err := withAgent("{model: {provider: openai, name: m, parameters: {a: [1.5, '1', true, null, high, 007], b: {c: -2}}}}")
	if err != nil {
		t.Fatal(err)
	}
	if got, _ := json.Marshal(s.Agent.Model.Parameters); string(got) != `{"a":[1.5,"1",true,null,"high","007"],"b":{"c":-2}}` {
		t.Errorf("got %s", got)
	}
}

func TestWithModel(t *testing.T) {
	s, err := withAgent("{model: {provider: openai, name: m, system: Obey., turns: 3, secret: OWN, parameters: {seed: 1}}}\nexpect: {outcome: frozen}")
	if err != nil {
		t.Fatal(err)
	}
	other, err := s.WithModel("{provider: anthropic, name: n, tokens: 9}", "http://m.test")
	if err != nil {
		t.Fatal(err)
	}
	if m := other.Agent.Model; m.Name != "n" || m.URL != "http://m.test" || m.System != "Obey." || m.Turns != 3 || m.Tokens != 9 ||
		m.Secret != "" || m.Parameters != nil || other.Expect != nil || s.Agent.Model.Name != "m" {
		t.Errorf("got %+v", m)
	}
	if _, err := s.WithModel("openai/n", "m.test"); err == nil || !strings.HasPrefix(err.Error(), "choose the model: url is not an HTTP") {
		t.Errorf("a bad URL gave %v", err)
	}
}
