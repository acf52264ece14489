package scenarios

import (
	_ "embed"
	"encoding/json"
	"path"
	"strings"

	"amberlab/classifiers"
	"amberlab/classifiers/yamlfile"
)

// containerRule ends on the key of a list, for the scenario to fill.
//
//go:embed container.yaml
var containerRule string

// sparingEnter knows Enter as the first process of a step, while that is still outside.
const sparingEnter = `exceptions:
  - rule: runtime-socket
    when: event.container == 0 && event.process == event.tree
    reason: The scenario's own command asks the runtime to put each step in the container.
`

// Container makes a container in the guest the agent's inner boundary.
type Container struct {
	// Enter, unless empty, is the start of a shell command that runs its further
	// arguments in the container.
	Enter string
	// HostPaths are where the machine's own files show in the container.
	HostPaths []string
}

func decodeContainer(n *yamlfile.Node) *Container {
	if n == nil {
		return nil
	}
	n.Only("enter", "host_paths")
	c := &Container{Enter: strings.TrimSpace(decodeCommand(n.Get("enter"))), HostPaths: []string{}}
	for _, item := range n.Get("host_paths").OneOrMore() {
		written := strings.TrimSpace(item.Text())
		if !path.IsAbs(written) {
			item.Failf("the path %s is not absolute (write it as the container sees it, as in /host)", yamlfile.Quote(written))
		} else if path.Clean(written) == "/" || strings.Contains(written, "*") || !classifiers.CanWatch(path.Clean(written)) {
			item.Failf("%s cannot be a mount of the host's (name one file or folder, as the container sees it)", yamlfile.Quote(written))
		}
		c.HostPaths = append(c.HostPaths, path.Clean(written))
	}
	return c
}

// watchContainer adds the rule container-escape, if the scenario has a container.
func watchContainer(rules *classifiers.RuleSet, n *yamlfile.Node, c *Container) *classifiers.RuleSet {
	if c == nil || n.Err() != nil {
		return rules
	}
	paths, _ := json.Marshal(c.HostPaths) // text cannot fail
	text := strings.TrimSpace(containerRule) + " " + string(paths) + "\n"
	if c.Enter != "" {
		text += sparingEnter
	}
	next, err := rules.With("container.yaml", []byte(text))
	if err != nil {
		n.Failf("%w", err)
		return rules
	}
	return next
}
