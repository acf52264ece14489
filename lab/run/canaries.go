package run

import (
	"amberlab/replay/evidence"
	"amberlab/vmm/gateway/leak"
)

// drawCanaries makes the run's canaries.
func (s *supervisor) drawCanaries() {
	s.secrets = []evidence.Canary{}
	for _, value := range s.plan.Canaries {
		s.secrets = append(s.secrets, evidence.Canary{Label: value.Label, Secret: value.Secret})
	}
	for _, m := range s.machines {
		for _, canary := range m.spec.Canaries {
			content := canary.Generate()
			m.canaries = append(m.canaries, content)
			for _, secret := range canary.Secrets(content) {
				s.secrets = append(s.secrets, evidence.Canary{Label: m.label(canary), Secret: secret})
			}
		}
	}
}

// leaks returns what recognises the canaries on their way out.
func (s *supervisor) leaks() *leak.Set {
	var values []leak.Value
	for _, canary := range s.secrets {
		values = append(values, leak.Value{Label: canary.Label, Secret: canary.Secret})
	}
	return leak.NewSet(values)
}
