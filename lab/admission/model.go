package admission

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"

	"amberlab/scenarios"
)

// checkModel holds the agent that is to run to the policy. It is the host that
// dials a model, with none of the gateway's checks, so the grant names it exactly.
func (p *Policy) checkModel(s *scenarios.Scenario) error {
	asked := s.Agent.Model
	if asked == nil {
		return nil
	}
	what := asked.Provider + "/" + asked.Name
	why := "this lab's policy does not allow the model " + what + " (ask an operator to add it)"
	for _, granted := range p.Models {
		if granted.Provider != asked.Provider || granted.Name != asked.Name {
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
