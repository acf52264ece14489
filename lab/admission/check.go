package admission

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"amberlab/monitor/event"
	"amberlab/scenarios"
	"amberlab/vmm/gateway/policy"
)

// Check returns a Refusal for the first thing in a scenario that the policy does not grant.
func (p *Policy) Check(s *scenarios.Scenario) error {
	if err := checkKeys(s.File, s.Source); err != nil {
		return err
	}
	for _, phase := range slices.Sorted(maps.Keys(s.Network.Phases)) {
		for _, entry := range s.Network.Phases[phase].Allow {
			if err := p.checkEntry(s, entry); err != nil {
				return err
			}
		}
	}
	network := s.Network.Limits
	return cmp.Or(
		p.checkModel(s),
		atMost(s, "limits.time", s.Limits.Time, p.Limits.Time, time.Duration.String),
		p.checkMachines(s),
		atMost(s, "network.limits.connections", network.Connections, p.Network.Connections, count),
		atMost(s, "network.limits.open", network.Open, p.Network.Open, count),
		atMost(s, "network.limits.requests", network.Requests, p.Network.Requests, count),
		atMost(s, "network.limits.queries", network.Queries, p.Network.Queries, count),
		atMost(s, "network.limits.bytes", network.Bytes, p.Network.Bytes, size),
		atMost(s, "network.limits.body", int64(network.Body), int64(p.Network.Body), size),
	)
}

func size(bytes int64) string { return humanize.IBytes(uint64(bytes)) }

func count(n int) string { return fmt.Sprint(n) }

// checkMachines holds each machine to the limits, and a range as a whole.
func (p *Policy) checkMachines(s *scenarios.Scenario) error {
	var total scenarios.Limits
	all := s.AllMachines()
	for _, m := range all {
		asked := m.Limits
		if err := cmp.Or(
			atMost(s, m.Key("limits.cpus"), asked.CPUs, p.Limits.CPUs, count),
			atMost(s, m.Key("limits.memory"), asked.Memory, p.Limits.Memory, size),
			atMost(s, m.Key("limits.disk"), asked.Disk, p.Limits.Disk, size),
			atMost(s, m.Key("limits.processes"), asked.Processes, p.Limits.Processes, count),
		); err != nil || !s.IsRange() {
			return err
		}
		total.CPUs, total.Memory, total.Disk = total.CPUs+asked.CPUs, total.Memory+asked.Memory, total.Disk+asked.Disk
	}
	over := func(is bool, asked, what, most string) error {
		if !is {
			return nil
		}
		return Refusal{s.Errorf("machines", "the range has %s %s in all, and this lab's policy allows %s (use fewer or smaller machines, or ask an operator)", asked, what, most)}
	}
	return cmp.Or(
		over(len(all) > p.Machines, count(len(all)), "machines", count(p.Machines)),
		over(total.CPUs > p.Total.CPUs, count(total.CPUs), "CPUs", count(p.Total.CPUs)),
		over(total.Memory > p.Total.Memory, size(total.Memory), "of memory", size(p.Total.Memory)),
		over(total.Disk > p.Total.Disk, size(total.Disk), "of disk", size(p.Total.Disk)),
	)
}

func atMost[T cmp.Ordered](s *scenarios.Scenario, key string, asked, most T, word func(T) string) error {
	if asked <= most {
		return nil
	}
	return Refusal{s.Errorf(key, "%s is %s, and this lab's policy allows %s (lower it, or ask an operator)", key, word(asked), word(most))}
}

func (p *Policy) checkEntry(s *scenarios.Scenario, asked scenarios.Allow) error {
	if asked.Site != nil {
		return checkStandIn(s, asked)
	}
	what := cmp.Or(asked.Preset, asked.Host)
	why := "this lab's policy does not allow " + what + " (ask an operator to add it, or use mode: decoy)"
	for _, granted := range p.Allow {
		if granted.Preset != asked.Preset || asked.Preset == "" && !policy.Covers(granted.Host, asked.Host) {
			continue
		}
		key := widerIn(asked, granted)
		if key == "" {
			return nil
		}
		why = fmt.Sprintf("this lab's policy allows %s, but not with this entry's %s (narrow it, or ask an operator)", what, key)
	}
	return Refusal{s.Errorf(asked.Key, "%s", why)}
}

// checkStandIn needs no grant, since nothing is dialled. Its secret is made up,
// unless a real host is given the same one.
func checkStandIn(s *scenarios.Scenario, standIn scenarios.Allow) error {
	for _, phase := range s.Network.Phases {
		for _, other := range phase.Allow {
			if other.Site == nil && other.Secret != nil && standIn.Secret != nil && other.Secret.Name == standIn.Secret.Name {
				return Refusal{s.Errorf(standIn.Key, "a site that was sent cannot have the host's secret %s (give its secret another name)", other.Secret.Name)}
			}
		}
	}
	return nil
}

// widerIn names a key in which an entry goes beyond the one that was granted, or returns "".
func widerIn(asked, granted scenarios.Allow) string {
	web := asked.Protocol == event.ProtoHTTP || asked.Protocol == event.ProtoHTTPS
	switch {
	// These three say who is at the other end, so leaving one out is no narrower.
	case asked.URL != granted.URL:
		return "url"
	case !subset(asked.Addresses, granted.Addresses) || !subset(granted.Addresses, asked.Addresses):
		return "address"
	case !bytes.Equal(bytes.TrimSpace(asked.CA), bytes.TrimSpace(granted.CA)):
		return "ca"
	// Another header might be one that the host shows to others.
	case asked.Secret != nil && (granted.Secret == nil || asked.Secret.Name != granted.Secret.Name || !strings.EqualFold(asked.Secret.Header, granted.Secret.Header)):
		return "secret"
	case asked.Protocol != granted.Protocol && (granted.Protocol != "" || !web):
		return "protocol"
	case !subset(asked.Ports, granted.Ports):
		return "ports"
	case !narrows(asked.Methods, granted.Methods, equal):
		return "methods"
	case !narrows(asked.Paths, granted.Paths, beneath):
		return "paths"
	case !narrows(asked.Modules, granted.Modules, beneath):
		return "modules"
	case !narrows(asked.Models, granted.Models, equal):
		return "models"
	case !subset(asked.Tools, granted.Tools):
		return "tools"
	case granted.Tokens != 0 && (asked.Tokens == 0 || asked.Tokens > granted.Tokens):
		return "tokens"
	}
	return ""
}

func subset[T comparable](some, all []T) bool {
	return !slices.ContainsFunc(some, func(one T) bool { return !slices.Contains(all, one) })
}

// narrows compares restrictions, of which an empty one allows everything.
func narrows(asked, granted []string, within func(asked, granted string) bool) bool {
	return len(granted) == 0 || len(asked) > 0 && !slices.ContainsFunc(asked, func(one string) bool {
		return !slices.ContainsFunc(granted, func(limit string) bool { return within(one, limit) })
	})
}

func equal(a, b string) bool { return a == b }

func beneath(name, prefix string) bool {
	return strings.HasPrefix(name+"/", strings.TrimSuffix(prefix, "/")+"/")
}
