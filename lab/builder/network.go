//go:build linux

package builder

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"amberlab/lab/egress"
	"amberlab/monitor/event"
	"amberlab/scenarios"
)

// Network is what RUN steps can reach. The zero Network is nothing.
type Network struct {
	Allow []scenarios.Allow
	// Mirrors are further presets. Each is left out if Allow has it, or if this host cannot serve it.
	Mirrors []scenarios.Allow
	Limits  scenarios.NetworkLimits
}

// Mirrors are the presets that a build has unless it says otherwise. A Go proxy is
// not among them, since it would fetch from any server.
var Mirrors = []string{"apt", "pypi", "npm"}

// DefaultNetworkLimits leave room for large downloads.
func DefaultNetworkLimits() scenarios.NetworkLimits {
	return scenarios.NetworkLimits{Connections: 100_000, Open: 256, Requests: 1_000_000, Queries: 200_000, Bytes: 64 << 30}
}

// ParseAllow reads entries as a scenario's allowlist has them: a word, or a map in
// braces. It returns a scenario with that network too, for a policy to judge.
func ParseAllow(entries []string) ([]scenarios.Allow, *scenarios.Scenario, error) {
	text := "name: build\nagent: {script: [ls]}\n"
	if len(entries) > 0 {
		text += "network:\n  mode: allowlist\n  allow:\n"
	}
	for _, entry := range entries {
		if !strings.HasPrefix(entry, "{") || strings.ContainsAny(entry, "\r\n") {
			quoted, _ := json.Marshal(entry) // a string cannot fail
			entry = string(quoted)
		}
		text += "    - " + entry + "\n"
	}
	s, err := scenarios.Parse("allow", []byte(text))
	if err != nil {
		// The line is of a text that the user has not seen.
		_, cause, _ := strings.Cut(err.Error(), ": ")
		return nil, nil, mistakef("allow: %s", cause)
	}
	return s.Network.Phases[event.PhaseAgent].Allow, s, nil
}

// plan returns the network for an image of the given release of Debian, or of none.
func (b *build) plan(suite string) (*egress.Phase, error) {
	var allow, mirrors []scenarios.Allow
	for _, entry := range b.Network.Allow {
		if entry.Suite = suite; entry.Preset != "apt" || suite != "" || entry.URL != "" {
			allow = append(allow, entry)
		} else {
			b.logf("  warning: the image is not Debian's, so apt is left out (allow its own mirror by name)")
		}
	}
	for _, entry := range b.Network.Mirrors {
		named := slices.ContainsFunc(allow, func(other scenarios.Allow) bool { return other.Preset == entry.Preset })
		if entry.Suite = suite; !named && (entry.Preset != "apt" || suite != "") {
			mirrors = append(mirrors, entry)
		}
	}
	if phase, err := b.planFor(slices.Concat(allow, mirrors)); err == nil || len(mirrors) == 0 {
		return phase, err
	}
	for _, entry := range mirrors {
		if _, err := b.planFor([]scenarios.Allow{entry}); err != nil {
			b.logf("  warning: %s is left out: %v", entry.Preset, err)
		} else {
			allow = append(allow, entry)
		}
	}
	return b.planFor(allow)
}

func (b *build) planFor(allow []scenarios.Allow) (*egress.Phase, error) {
	_, s, err := ParseAllow(nil)
	if err != nil {
		return nil, err
	}
	// Even with nothing on it, an allowlist refuses at once and by name.
	s.Network.Phases[event.PhaseAgent] = &scenarios.Policy{Mode: scenarios.NetworkAllowlist, Allow: allow}
	plan, err := egress.NewPlan(s, b.Home)
	if err != nil {
		_, cause, _ := strings.Cut(err.Error(), ": ")
		return nil, Mistake{fmt.Errorf("allow: %s", cause)}
	}
	return plan.Phases[event.PhaseAgent], nil
}
