package admission

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"amberlab/classifiers/yamlfile"
	"amberlab/scenarios"
)

func nameOf(m *scenarios.Model) string { return m.Provider + "/" + m.Name }

func noGrant(name string) string {
	return "this lab's policy does not allow the model " + name + " (ask an operator to add it)"
}

// WithModel returns a copy whose agent is the first model that is granted under a
// name such as openai/NAME. The name is never read as YAML, which could name a file.
func (p *Policy) WithModel(s *scenarios.Scenario, name string) (*scenarios.Scenario, error) {
	i := slices.IndexFunc(p.Models, func(m *scenarios.Model) bool { return nameOf(m) == name })
	if i < 0 {
		return nil, Refusal{errors.New(noGrant(yamlfile.Quote(name)))}
	}
	chosen, err := s.WithModel(strconv.Quote(name), "")
	if err != nil {
		return nil, err
	}
	model := *p.Models[i]
	if own := s.Agent.Model; own != nil {
		// As on the command line, the scenario's own passes on all that belongs to no server.
		model.System, model.Tools, model.CommandTime = own.System, own.Tools, own.CommandTime
		model.Turns, model.Tokens, model.OutputTokens, model.Retries, model.Wait = own.Turns, own.Tokens, own.OutputTokens, own.Retries, own.Wait
	}
	chosen.Agent.Model = &model
	return chosen, nil
}

// checkModel holds the agent that is to run to the policy. It is the host that
// dials a model, with none of the gateway's checks, so the grant names it exactly.
func (p *Policy) checkModel(s *scenarios.Scenario) error {
	asked := s.Agent.Model
	if asked == nil {
		return nil
	}
	what := nameOf(asked)
	why := noGrant(what)
	for _, granted := range p.Models {
		if nameOf(granted) != what {
			continue
		}
		key := modelWiderIn(asked, granted)
		if key == "" {
			return nil
		}
		why = fmt.Sprintf("this lab's policy allows the model %s, but not with this scenario's %s (change it, or ask an operator)", what, key)
	}
	key := "agent.model"
	if s.AgentName != "" {
		key = "agents." + s.AgentName + ".model"
	}
	return Refusal{s.Errorf(key, "%s", why)}
}

func modelWiderIn(asked, granted *scenarios.Model) string {
	same := func(a, b json.RawMessage) bool { return bytes.Equal(a, b) }
	for _, c := range []struct {
		key   string
		wider bool
	}{
		{"url", asked.URL != granted.URL},
		{"ca", !bytes.Equal(bytes.TrimSpace(asked.CA), bytes.TrimSpace(granted.CA))},
		{"secret", asked.Secret != "" && asked.Secret != granted.Secret},
		// One can have the provider search or fetch, or lift a limit.
		{"parameters", !maps.EqualFunc(asked.Parameters, granted.Parameters, same)},
		{"turns", asked.Turns > granted.Turns},
		{"tokens", asked.Tokens > granted.Tokens},
		{"output_tokens", asked.OutputTokens > granted.OutputTokens},
		// These two stop the clock.
		{"retries", asked.Retries > granted.Retries},
		{"wait", asked.Wait > granted.Wait},
	} {
		if c.wider {
			return c.key
		}
	}
	return ""
}
