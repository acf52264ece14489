package classifiers

import (
	"slices"
	"strings"

	"amberlab/classifiers/yamlfile"
	"amberlab/monitor/event"
)

const (
	formatVersion = 1
	maxRules      = 1000
)

// sharedKeys are those that a rule file and a scenario's rules section both have.
var sharedKeys = []string{"lists", "macros", "actions", "exceptions", "scope", "read_only", "forbidden_syscalls", "scorer_files"}

// addFile changes s, which is not fit for use after an error.
func (s *RuleSet) addFile(name string, data []byte, replace bool) error {
	root, err := yamlfile.Parse(name, data)
	if err != nil {
		return err
	}
	root.Get("version").Version(formatVersion)
	root.Only(append([]string{"version", "rules"}, sharedKeys...)...)
	root.Need("version", "1")
	if !slices.ContainsFunc(sharedKeys, func(key string) bool { return root.Get(key) != nil }) {
		if list := root.Need("rules", "[{id: my-rule, ...}]"); len(list.Items()) == 0 {
			list.Failf("the file has no rules (add one, or remove the file)")
		}
	}
	return s.addContent(root, root.Get("rules"), replace)
}

// addContent adds the rules in list, and then all else that n holds.
func (s *RuleSet) addContent(n, list *yamlfile.Node, replace bool) error {
	env, err := environment()
	if err != nil {
		return err
	}
	fields, err := eventSchema()
	if err != nil {
		return err
	}
	s.eventType = fields.event
	c := newCompiler(env, s.eventType, n.Get("lists"), n.Get("macros"))
	replaceable := map[string]int{}
	for i := 0; replace && i < len(s.rules); i++ {
		replaceable[s.rules[i].id] = i
	}
	for _, item := range list.Items() {
		if n.Err() != nil {
			break
		}
		if at, ok := replaceable[item.Get("id").Word()]; ok {
			delete(replaceable, s.rules[at].id)
			s.replaceRule(c, item, at)
		} else {
			s.addRule(c, item)
		}
		if item.Get("tripwire") != nil {
			s.checkWires(item)
		}
	}
	s.addShorthands(c, n)
	for _, item := range n.Get("exceptions").Items() {
		s.addException(c, item)
	}
	s.addActions(n.Get("actions"))
	s.scope = s.scope.with(n.Get("scope"))
	return n.Err()
}

func (s *RuleSet) addActions(n *yamlfile.Node) {
	lines := map[string]int{}
	for _, entry := range n.Entries() {
		id := strings.ToLower(entry.Key)
		if first, ok := lines[id]; ok {
			entry.Failf("duplicate rule %s, first on line %d (keep one of them)", id, first)
		}
		lines[id] = entry.Line
		switch r := s.find(id); {
		case r == nil:
			entry.Failf("%w", s.unknown(id))
		case r.guard && yamlfile.Enum(entry, "", actions...) != r.action:
			entry.Failf("rule %s guards the lab, so its action is always %s (remove the change)", id, r.action)
		default:
			r.action, r.overruled = r.decodeAction(entry), true
		}
	}
}

func (s *RuleSet) addRule(c *compiler, n *yamlfile.Node) {
	if len(s.rules) == maxRules {
		n.Failf("there are more rules than the limit of %d (remove some)", maxRules)
	}
	r := c.decodeRule(n, s.IDs())
	if first := s.find(r.id); first != nil {
		n.Get("id").Failf("rule %s is already defined at %s (give each rule its own id)", r.id, first.place)
	}
	s.rules = append(s.rules, r)
}

// replaceRule keeps the old rule's place in the order, and what others changed in it.
func (s *RuleSet) replaceRule(c *compiler, n *yamlfile.Node, at int) {
	r, old := c.decodeRule(n, s.IDs()[:at]), s.rules[at]
	if !r.guard {
		if r.wires == nil {
			r.exceptions = old.exceptions
		}
		if old.overruled && (old.action != event.ActionDeny || r.wires != nil) {
			r.action, r.overruled = old.action, true
		}
	}
	s.rules[at] = r
}
