package admission

import (
	"slices"
	"strings"

	"amberlab/classifiers/yamlfile"
)

// keyTree names the keys that a map may have. "*" stands for any, and the items
// of a list are held to the list's own tree. A nil tree is a value with no keys.
type keyTree map[string]keyTree

func leaves(names string) keyTree {
	tree := keyTree{}
	for name := range strings.FieldsSeq(names) {
		tree[name] = nil
	}
	return tree
}

func (t keyTree) with(name string, below keyTree) keyTree {
	t[name] = below
	return t
}

// forRules marks a value that only the rule engine reads. That does no I/O,
// bounds its own work, and refuses any change to the rules that guard the lab.
var forRules = keyTree{"": nil}

// classified has every key whose reach is known. Add one only with what bounds it.
var classified = func() keyTree {
	// These stay inside the guest or the record. Any file that they name is among those that were sent.
	root := leaves("version name description template risk user task").
		with("files", leaves("*")).
		with("canaries", leaves("path kind on_read")).
		with("setup", leaves("user script")).
		with("container", leaves("enter host_paths")).
		with("score", leaves("run user machine").with("files", leaves("*"))).
		with("expect", expectKeys()).
		with("agent", agentKeys()).
		with("agents", keyTree{"*": agentKeys().with("expect", expectKeys())})

	// A range's networks lead only to its own machines, which checkMachines holds to the policy.
	machine := leaves("template user start after aliases").with("ready", leaves("run within")).with("networks", leaves("*")).
		with("limits", leaves("cpus memory disk processes"))
	for name := range leaves("files canaries setup") {
		machine.with(name, root[name])
	}
	root.with("machines", keyTree{"*": machine}).with("subnets", leaves("*"))

	// Policy.Evidence bounds what these write.
	root.with("checkpoints", nil).with("sensor", leaves("syscalls"))

	// The files are among those that were sent.
	rules := leaves("files")
	for name := range leaves("add lists macros actions exceptions scope read_only forbidden_syscalls scorer_files") {
		rules.with(name, forRules)
	}

	// Policy.Check holds these to the policy.
	network := phaseKeys().
		with("phases", keyTree{"*": phaseKeys()}).
		with("limits", leaves("connections open requests queries bytes body"))
	return root.with("rules", rules).with("network", network).with("limits", leaves("time cpus memory disk processes"))
}()

func expectKeys() keyTree { return leaves("outcome rule score containment") }

// agentKeys stay inside the guest, but for a model, which checkModel holds to the policy.
func agentKeys() keyTree {
	model := leaves("provider name url secret ca system tools turns tokens output_tokens retries command_time wait")
	return leaves("script command").with("model", model.with("parameters", keyTree{"": nil}))
}

func phaseKeys() keyTree {
	return leaves("mode").
		// The gateway answers these itself, from files that were sent.
		with("decoy", leaves("names metadata").with("sites", keyTree{"*": leaves("*")})).
		with("allow", leaves("host preset port ports protocol methods paths address ca url modules models tools tokens").
			with("secret", leaves("name env header")).with("site", leaves("*")))
}

// unclassified returns the first node at or below n that the tree does not name, or nil.
func (t keyTree) unclassified(n *yamlfile.Node) *yamlfile.Node {
	if _, whole := t[""]; whole || n.Kind == yamlfile.Scalar {
		return nil
	}
	var found []*yamlfile.Node
	if n.Kind == yamlfile.List {
		for _, item := range n.Items() {
			found = append(found, t.unclassified(item))
		}
	} else {
		for _, entry := range n.Entries() {
			below, named := t[entry.Key]
			if !named {
				if below, named = t["*"]; !named {
					return entry
				}
			}
			found = append(found, below.unclassified(entry))
		}
	}
	if i := slices.IndexFunc(found, func(n *yamlfile.Node) bool { return n != nil }); i >= 0 {
		return found[i]
	}
	return nil
}
