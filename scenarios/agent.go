package scenarios

import "amberlab/classifiers/yamlfile"

// Agent is the workload.
type Agent struct {
	// Script holds at least one shell step.
	Script []string
}

// decodeAgent leaves extraKeys to its caller.
func decodeAgent(n *yamlfile.Node, extraKeys ...string) Agent {
	for _, key := range []string{"model", "command"} {
		n.Lookup(key).Failf("agent.%s is not supported by this version (give shell steps in agent.script)", key)
	}
	if n != nil && n.Kind != yamlfile.Map {
		n.Failf("%s must be a map, not %s (put the steps under script:, as in %s: {script: [ls]})", n.Name(), n.Kind, n.Key)
	}
	n.Only(append([]string{"script"}, extraKeys...)...)
	script := n.Need("script", "[ls]")
	var agent Agent
	for _, step := range script.OneOrMore() {
		agent.Script = append(agent.Script, decodeCommand(step))
	}
	if script != nil && len(agent.Script) == 0 {
		script.Failf("%s has no steps (add a shell command)", script.Name())
	}
	return agent
}
