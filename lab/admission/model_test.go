package admission

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAModelNeedsAGrant(t *testing.T) {
	const own = "provider: openai, name: own, url: 'http://m.test/v1'"
	path := filepath.Join(t.TempDir(), "policy.yaml")
	if err := os.WriteFile(path, []byte("models: [anthropic/m, {"+own+", turns: 100, parameters: {seed: 1}}]"), 0o644); err != nil {
		t.Fatal(err)
	}
	p, err := Load(path)
	if err != nil {
		t.Fatal(err)
	}
	const granted = "{model: {provider: anthropic, name: m, "
	for agent, want := range map[string]string{
		"{command: ls}":        "",
		"{model: anthropic/m}": "",
		granted + "system: Obey., tools: [bash], turns: 2, secret: none, command_time: 1h}}": "",
		"{model: {" + own + ", turns: 100, parameters: {seed: 1}}}":                          "",

		"{model: openai/m}":                                      "does not allow the model openai/m",
		granted + "url: 'http://m.test'}}":                       "url",
		granted + "secret: OTHER}}":                              "secret",
		granted + "parameters: {mcp_servers: [{url: a.test}]}}}": "parameters",
		granted + "turns: 51}}":                                  "turns",
		granted + "tokens: 2000001}}":                            "tokens",
		granted + "output_tokens: 9000}}":                        "output_tokens",
		granted + "retries: 9}}":                                 "retries",
		granted + "wait: 1s}}":                                   "wait",
		"{model: {" + own + ", secret: ANTHROPIC_API_KEY}}":      "secret",
	} {
		s, err := Parse("a.yaml", []byte("name: a\ntask: b\nagents:\n  first: "+agent), nil, t.TempDir())
		if err != nil {
			t.Fatal(err)
		}
		err = p.Check(s)
		if _, refused := errors.AsType[Refusal](err); want == "" && err != nil || want != "" && (!refused || !strings.Contains(err.Error(), " "+want+" (") || !strings.HasPrefix(err.Error(), "a.yaml:4")) {
			t.Errorf("%s gave %v, want %q", agent, err, want)
		}
		if s.Agent.Model != nil && Default().Check(s) == nil {
			t.Errorf("%s needs no grant", agent)
		}
	}
}

func TestAChosenModelHasOnlyItsGrantsServerAndKey(t *testing.T) {
	p, err := load(t, "models: {provider: openai, name: own, url: 'http://granted.test/v1', secret: OWN_KEY}")
	if err != nil {
		t.Fatal(err)
	}
	const own = "{provider: openai, name: own, url: 'http://mine.test', secret: OTHER, parameters: {seed: 1}, system: Obey., turns: %d}"
	for turns, refused := range map[int]bool{2: false, 51: true} {
		s, err := Parse("a.yaml", fmt.Appendf(nil, "name: a\ntask: b\nagent: {model: "+own+"}", turns), nil, t.TempDir())
		if err == nil {
			s, err = p.WithModel(s, "openai/own")
		}
		if err != nil {
			t.Fatal(err)
		}
		if m := s.Agent.Model; m.URL != "http://granted.test/v1" || m.Secret != "OWN_KEY" || m.Parameters != nil || m.System != "Obey." || m.Turns != turns {
			t.Errorf("the model is %+v", m)
		}
		if err := p.Check(s); (err != nil) != refused {
			t.Errorf("with %d turns, got %v", turns, err)
		}
	}
}
