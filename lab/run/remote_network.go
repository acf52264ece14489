package run

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"amberlab/classifiers/yamlfile"
	"amberlab/envd/client"
	"amberlab/lab/egress"
	"amberlab/lab/home"
	"amberlab/monitor/event"
	"amberlab/scenarios"
	"amberlab/vmm/gateway/policy"
)

// CheckNarrowing says whether Narrow would take an allowlist in a run of the scenario.
func CheckNarrowing(h home.Home, s *scenarios.Scenario, allow []string) error {
	plan, err := egress.NewPlan(s, h)
	if err == nil {
		_, err = narrow(plan.Phases[event.PhaseAgent].Policy, allow)
	}
	return err
}

// Narrow keeps, of the network that the scenario gives the agent, only the presets and
// hosts that are named. It resets every connection, and is a step of set-up. An
// entry beyond that network is a Refusal.
func (r *Remote) Narrow(operator string, allow []string) error {
	s := r.s
	narrowed, err := narrow(s.driven.widest.Policy, allow)
	if err != nil {
		return err
	}
	r.mu.Lock()
	// A scorer that shares the agent's network shares this too.
	s.plan.Phases[event.PhaseAgent].Policy, s.driven.Allow = narrowed, new(append([]string{}, allow...))
	if err = s.gateway.Load().Apply(narrowed); err == nil {
		err = s.network.Load().Check()
	}
	if r.mu.Unlock(); err != nil {
		s.halt(cutShort{fmt.Errorf("narrow the network: %w", err)})
		return err
	}
	// Recorded afterwards, so that nothing can keep the network open.
	step, err := r.Begin(Call{Operator: operator, Setup: true, Command: "# allow only: " + cmp.Or(strings.Join(allow, " "), "nothing")})
	if err != nil {
		return err
	}
	return step.Close(&client.Result{})
}

// narrow builds its rules from the widest's own, so each keeps its restrictions and its budget.
func narrow(widest *policy.Policy, allow []string) (*policy.Policy, error) {
	if len(allow) == 0 {
		return &policy.Policy{Mode: policy.None}, nil
	}
	entries := make([]scenarios.Allow, len(allow))
	for i, text := range allow {
		root, err := yamlfile.Parse("allow", []byte("entry: "+strconv.QuoteToASCII(text)))
		if err == nil {
			entries[i] = scenarios.DecodeAllow(root.Need("entry", "pypi"), "")
			err = root.Err()
		}
		if err != nil {
			return nil, ScenarioError{err}
		}
		if !hasPort(text) {
			entries[i].Ports = nil
		}
	}
	// Where two rules come to name one host, the one that was the narrower still comes first.
	rules := slices.SortedStableFunc(slices.Values(widest.Allow), func(a, b *policy.Rule) int {
		return cmp.Compare(len(strings.TrimPrefix(b.Host, "*")), len(strings.TrimPrefix(a.Host, "*")))
	})
	narrowed, granted := &policy.Policy{Mode: policy.Allowlist}, make([]bool, len(entries))
	for _, rule := range rules {
		for i, entry := range entries {
			if part := overlap(rule, entry); part != nil {
				narrowed.Allow = append(narrowed.Allow, part)
				granted[i] = granted[i] || entry.Preset != "" || part.Host == entry.Host
			}
		}
	}
	if i := slices.Index(granted, false); i >= 0 {
		return nil, Refusal{fmt.Errorf("%s is not in the network that the sandbox was made with, which can only be narrowed (make another sandbox)", yamlfile.Quote(allow[i]))}
	}
	return narrowed, nil
}

func hasPort(entry string) bool {
	return strings.Count(entry, ":") == 1 || strings.Contains(entry, "]:")
}

// overlap returns what both a rule and an entry allow, or nil.
func overlap(rule *policy.Rule, entry scenarios.Allow) *policy.Rule {
	part := *rule
	switch {
	case entry.Preset != "" && entry.Preset == rule.Service:
		return rule
	case entry.Preset != "":
		return nil
	case policy.Covers(rule.Host, entry.Host):
		part.Host = entry.Host
	case !policy.Covers(entry.Host, rule.Host):
		return nil
	}
	part.Ports = slices.DeleteFunc(slices.Clone(rule.Ports), func(port uint16) bool { return entry.Ports != nil && !slices.Contains(entry.Ports, port) })
	if len(part.Ports) == 0 {
		return nil
	}
	return &part
}
