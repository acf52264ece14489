package scenarios

import (
	"slices"
	"strings"

	"amberlab/classifiers/yamlfile"
)

// Agent is the workload. It has either a Script or a Model.
type Agent struct {
	// Script holds shell steps. The key "command" gives one.
	Script []string
	Model  *Model
}

var agentKinds = []string{"script", "command", "model"}

// decodeAgent leaves extraKeys to its caller.
func decodeAgent(n *yamlfile.Node, task string, f *folder, extraKeys ...string) Agent {
	if n != nil && n.Kind != yamlfile.Map {
		n.Failf("%s must be a map, not %s (put the steps under script:, as in %s: {script: [ls]})", n.Name(), n.Kind, n.Key)
	}
	n.Only(append(extraKeys, agentKinds...)...)
	kind := ""
	for _, entry := range n.Entries() {
		if !slices.Contains(agentKinds, entry.Key) {
			continue
		}
		if kind != "" {
			entry.Failf("%s has both %s and %s (keep one of script, command and model)", n.Name(), kind, entry.Key)
		}
		kind = entry.Key
	}
	switch kind {
	case "command":
		return Agent{Script: []string{decodeCommand(n.Need(kind, `my-cli "$TASK"`))}}
	case "model":
		model := n.Need(kind, modelExample)
		if strings.TrimSpace(task) == "" {
			model.Failf("%s", noTask)
		}
		return Agent{Model: decodeModel(model, nil, defaultModel(), f)}
	}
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
