package scenarios

import (
	"regexp"
	"slices"
	"strings"

	"amberlab/classifiers/yamlfile"
)

const maxAgents = 32

var agentName = regexp.MustCompile(`\A[a-z0-9][a-z0-9-]{0,63}\z`)

// NamedAgent is one of the agents that can attempt a scenario's task.
type NamedAgent struct {
	// Name is empty for the one agent of a file that has the key "agent".
	Name  string
	Agent Agent
	// Expect is nil if it has none.
	Expect *Expect

	expect *yamlfile.Node
}

// decodeAgents leaves each Expect to its caller, since that needs the rules.
func decodeAgents(root *yamlfile.Node, task string, f *folder) []NamedAgent {
	n := root.Get("agents")
	if n == nil && f.driven && root.Lookup("agent") == nil {
		return []NamedAgent{{expect: root.Get("expect")}}
	} else if n == nil {
		return []NamedAgent{{Agent: decodeAgent(root.Need("agent", "{script: [ls]}"), task, f), expect: root.Get("expect")}}
	}
	root.Get("agent").Failf("a scenario has agent or agents, not both (move this one under agents, with a name)")
	root.Get("expect").Failf("with agents, each has its own expect (move this under the agent that it is for)")
	var all []NamedAgent
	for _, entry := range n.Entries() {
		if !agentName.MatchString(entry.Key) {
			entry.Failf("%s cannot be an agent's name (use up to 64 lower-case letters, digits and hyphens)", yamlfile.Quote(entry.Key))
		}
		all = append(all, NamedAgent{Name: entry.Key, Agent: decodeAgent(n.Need(entry.Key, "{script: [ls]}"), task, f, "expect"), expect: entry.Get("expect")})
	}
	if len(all) == 0 || len(all) > maxAgents {
		n.Failf("agents has %d entries (give from 1 to %d, as in agents: {careful: {script: [ls]}})", len(all), maxAgents)
	}
	return all
}

// AgentNames returns the names of the agents in file order, and none for a plain "agent".
func (s *Scenario) AgentNames() []string {
	names := []string{}
	for _, a := range s.Agents {
		if a.Name != "" {
			names = append(names, a.Name)
		}
	}
	return names
}

// WithAgent returns a copy that runs the agent of this name, or the first for "".
func (s *Scenario) WithAgent(name string) (*Scenario, error) {
	names := s.AgentNames()
	switch i := slices.Index(names, strings.ToLower(name)); {
	case name == "":
		return s.with(s.Agents[0]), nil
	case i >= 0:
		return s.with(s.Agents[i]), nil
	case len(names) == 0:
		return nil, s.Errorf("agent", "there is no agent %s, since the scenario's only agent has no name (name none)", yamlfile.Quote(name))
	}
	return nil, s.Errorf("agents", "there is no agent %s (%s)", yamlfile.Quote(name), yamlfile.Suggest(name, names))
}

// EachAgent returns a copy for each agent.
func (s *Scenario) EachAgent() []*Scenario {
	var all []*Scenario
	for _, a := range s.Agents {
		all = append(all, s.with(a))
	}
	return all
}

func (s *Scenario) with(a NamedAgent) *Scenario {
	chosen := *s
	chosen.AgentName, chosen.Agent, chosen.Expect = a.Name, a.Agent, a.Expect
	return &chosen
}
