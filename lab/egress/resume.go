package egress

import (
	"maps"
	"slices"

	"amberlab/lab/home"
	"amberlab/scenarios"
)

// Told is what a run's guest has been told of its network, which a run that goes
// on from it has to honour. None of it opens anything.
type Told struct {
	// Placeholders has, by name, what stands for each of the host's secrets.
	Placeholders map[string]string `json:"placeholders,omitempty"`
	// Env has each phase's variables.
	Env map[string][]string `json:"env,omitempty"`
	// Metadata is what the decoy metadata service hands out.
	Metadata *scenarios.TemporaryKey `json:"metadata,omitempty"`
}

// Told returns what the plan tells the guest.
func (p *Plan) Told() Told {
	told := Told{Placeholders: map[string]string{}, Env: map[string][]string{}, Metadata: p.key}
	for name, secret := range p.secrets.known {
		told.Placeholders[name] = secret.Placeholder()
	}
	for name, phase := range p.Phases {
		told.Env[name] = phase.Env
	}
	return told
}

// ResumedPlan is NewPlan for a guest that has been running under an earlier one.
func ResumedPlan(s *scenarios.Scenario, h home.Home, told Told) (*Plan, error) {
	p, err := newPlan(s, h, told)
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(told.Placeholders)) {
		if secret := p.secrets.known[name]; secret != nil && secret.Placeholder() != told.Placeholders[name] {
			p.Warnings = append(p.Warnings, "the secret "+name+" has changed its form, so a program that holds the old placeholder will be refused")
		}
	}
	return p, nil
}

// DecoyPlan is ResumedPlan with the decoy internet in every phase. It reads no
// secret, and lets nothing out.
func DecoyPlan(s *scenarios.Scenario, h home.Home, told Told) (*Plan, error) {
	decoyed := *s
	decoyed.Network = scenarios.Network{Phases: map[string]*scenarios.Policy{}, Limits: s.Network.Limits}
	instead := map[*scenarios.Policy]*scenarios.Policy{}
	for name, policy := range s.Network.Phases {
		if instead[policy] == nil {
			instead[policy] = &scenarios.Policy{Mode: scenarios.NetworkDecoy, Decoy: decoyFor(policy)}
		}
		decoyed.Network.Phases[name] = instead[policy]
	}
	p, err := newPlan(&decoyed, h, told)
	if err != nil {
		return nil, err
	}
	for name, phase := range p.Phases {
		if env := told.Env[name]; len(env) > 0 {
			phase.Env = env
		}
	}
	return p, nil
}

// decoyFor keeps the sites that stood in for allowed hosts.
func decoyFor(policy *scenarios.Policy) scenarios.Decoy {
	decoy := policy.Decoy
	for _, allow := range policy.Allow {
		if allow.Site == nil {
			continue
		} else if decoy.Sites == nil {
			decoy.Sites = map[string]map[string][]byte{}
		}
		decoy.Sites[allow.Host] = allow.Site
	}
	return decoy
}
