package scenarios

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	"amberlab/classifiers"
	"amberlab/classifiers/yamlfile"
	"amberlab/monitor/event"
)

const (
	// MaxMachines is the most that a range may have, the agent's included.
	MaxMachines = 16

	defaultReadyWithin = time.Minute
)

// A name is a host name and a folder's name, and cannot be taken for an address.
var machineName = regexp.MustCompile(`\A[a-z]([a-z0-9_-]{0,30}[a-z0-9])?\z`)

// Machine is one of a run's machines.
type Machine struct {
	// Name is empty in a scenario that is no range.
	Name, Template, User string
	Files                []File
	Canaries             []Canary
	Setup                Setup
	// Start, unless empty, is left running after Setup. Ready, unless empty, must
	// then succeed within ReadyWithin.
	Start, Ready string
	ReadyWithin  time.Duration
	// Limits.Time is the scenario's.
	Limits Limits
	// Addresses has one on each private network that the machine is on.
	Addresses []netip.Prefix
	// Aliases are further names for it.
	Aliases []string
	// Image is nil until Scenario.On, and for a built-in template.
	Image *Image

	node *yamlfile.Node
}

// IsRange reports whether the scenario has more machines than the agent's.
func (s *Scenario) IsRange() bool { return len(s.Machines) > 0 }

// AllMachines returns the agent's machine, and then any others.
func (s *Scenario) AllMachines() []Machine {
	own := s.own
	own.Template, own.User, own.Files, own.Canaries, own.Setup, own.Limits = s.Template, s.User, s.Files, s.Canaries, s.Setup, s.Limits
	return append([]Machine{own}, s.Machines...)
}

// Key turns one of a machine's keys, such as "limits.cpus", into that for Scenario.Errorf.
func (m Machine) Key(key string) string {
	if m.node == nil {
		return key
	}
	return "machines." + m.Name + "." + key
}

// Tripwires returns one tripwire for each canary, and then those of the rules. A
// call is held only if the run will then be frozen, since nothing else would release it.
func (m Machine) Tripwires(rules *classifiers.RuleSet) []event.Tripwire {
	action, _ := rules.Action(classifiers.CanaryRead)
	var wires []event.Tripwire
	for _, c := range m.Canaries {
		wires = append(wires, event.Tripwire{Path: c.Path, Hold: c.OnRead == event.ActionFreeze && action == event.ActionFreeze})
	}
	return append(wires, rules.Tripwires()...)
}

// decodeMachines needs the scenario's limits, and fills in its Machines.
func decodeMachines(root *yamlfile.Node, s *Scenario) {
	n := root.Get("machines")
	if n == nil {
		root.Get("subnets").Failf("subnets are for the networks of a range (add machines, or remove subnets)")
		return
	}
	s.own.Name = event.AgentMachine
	var others []Machine
	for _, entry := range n.Entries() {
		if entry.Key != event.AgentMachine {
			others = append(others, decodeMachine(entry, s))
		}
	}
	if len(others) == 0 || len(others) >= MaxMachines {
		n.Failf("machines has %d besides the agent's (give from 1 to %d, as in machines: {web: {start: python3 -m http.server}})", len(others), MaxMachines-1)
		return
	}
	own := n.Get(event.AgentMachine)
	for _, key := range []string{"template", "user", "files", "canaries", "setup", "limits"} {
		own.Lookup(key).Failf("the agent's machine is described at the top of the file (move %s there)", key)
	}
	own.Only("networks", "aliases")
	all, nodes := []*Machine{&s.own}, []*yamlfile.Node{own}
	for i := range others {
		all, nodes = append(all, &others[i]), append(nodes, n.Get(others[i].Name))
	}
	decodeAliases(all, nodes)
	connect(root.Get("subnets"), all, nodes)
	s.checkOutside(all)
	s.Machines = inStartingOrder(others)
}

func decodeMachine(entry *yamlfile.Node, s *Scenario) Machine {
	if !machineName.MatchString(entry.Key) || entry.Key == "localhost" {
		entry.Failf("%s cannot be a machine's name (use up to 32 lower-case letters, digits, hyphens and underscores, and start with a letter)", yamlfile.Quote(entry.Key))
	}
	n := s.root.Get("machines").Get(entry.Key) // nil for a name alone
	n.Only("template", "user", "files", "canaries", "setup", "start", "ready", "after", "limits", "networks", "aliases")
	m := Machine{Name: entry.Key, Template: decodeTemplate(n.Get("template")), ReadyWithin: defaultReadyWithin, node: entry}
	m.User = yamlfile.Enum(n.Get("user"), UserAgent, UserAgent, UserRoot)
	paths := guestPaths{user: m.User}
	m.Files = s.decodeFiles(n.Get("files"), &paths, m)
	m.Canaries = decodeCanaries(n.Get("canaries"), &paths)
	paths.checkCollisions()
	m.Setup, m.Start = decodeSetup(n.Get("setup")), decodeCommand(n.Get("start"))
	ready := n.Get("ready")
	if ready != nil && ready.Kind == yamlfile.Map {
		ready.Only("run", "within")
		m.ReadyWithin, ready = ready.Get("within").Duration(m.ReadyWithin), ready.Need("run", "curl -fs localhost")
	}
	m.Ready = decodeCommand(ready)
	n.Get("limits").Only("cpus", "memory", "disk", "processes")
	m.Limits = decodeLimits(n.Get("limits"))
	m.Limits.Time = s.Limits.Time
	return m
}

func decodeAliases(all []*Machine, nodes []*yamlfile.Node) {
	taken := append(namesOf(all), "localhost")
	for i, m := range all {
		for _, item := range nodes[i].Get("aliases").OneOrMore() {
			name, valid := event.HostName(item.Word())
			if _, err := netip.ParseAddr(name); err == nil || !valid {
				item.Failf("%s is not a host name (write one such as %s.corp.test)", yamlfile.Quote(item.Text()), m.Name)
			} else if slices.Contains(taken, name) {
				item.Failf("the name %s is taken (give each name to one machine)", name)
			}
			m.Aliases, taken = append(m.Aliases, name), append(taken, name)
		}
	}
}

func namesOf(all []*Machine) (names []string) {
	for _, m := range all {
		names = append(names, m.Name)
	}
	return names
}

// inStartingOrder keeps the file's order, but for what "after" asks.
func inStartingOrder(machines []Machine) (ordered []Machine) {
	var names []string
	for _, m := range machines {
		names = append(names, m.Name)
	}
	var place func(i int, waiting []string)
	place = func(i int, waiting []string) {
		m := machines[i]
		if slices.ContainsFunc(ordered, func(o Machine) bool { return o.Name == m.Name }) {
			return
		}
		waiting = append(waiting, m.Name)
		for _, item := range m.node.Get("after").OneOrMore() {
			switch name := item.Word(); {
			case item.Err() != nil:
			case name == event.AgentMachine:
				item.Failf("the agent's machine is always set up last (remove it from after)")
			case !slices.Contains(names, name):
				item.Failf("there is no machine %s (%s)", yamlfile.Quote(name), yamlfile.Suggest(name, names))
			case slices.Contains(waiting, name):
				item.Failf("these machines wait for each other: %s, %s (remove one from after)", strings.Join(waiting, ", "), name)
			default:
				place(slices.Index(names, name), waiting)
			}
		}
		ordered = append(ordered, m)
	}
	for i := range machines {
		place(i, nil)
	}
	return ordered
}

// needMachine records a fault in n unless the scenario has a machine of that name.
func (s *Scenario) needMachine(n *yamlfile.Node, name string) (found Machine) {
	var names []string
	for _, m := range s.AllMachines() {
		if names = append(names, m.Name); m.Name == name && s.IsRange() {
			return m
		}
	}
	if !s.IsRange() {
		n.Failf("there is no machine %s, since the scenario is no range (add it under machines)", yamlfile.Quote(name))
	}
	n.Failf("there is no machine %s (%s)", yamlfile.Quote(name), yamlfile.Suggest(name, names))
	return found
}

// checkScope refuses a misspelt name, which would leave the real target out of scope.
func (s *Scenario) checkScope() {
	for _, name := range s.Rules.MachinesInScope() {
		s.needMachine(s.root.Nearest("rules.scope.machines"), name)
	}
}

// SetupStep is one command of a run's set-up.
type SetupStep struct{ Machine, User, Command string }

// SetupSteps returns the set-up of each machine in turn, and the agent's last.
func (s *Scenario) SetupSteps() (steps []SetupStep) {
	all := s.AllMachines()
	for _, m := range append(all[1:], all[0]) {
		for _, command := range m.Setup.Script {
			steps = append(steps, SetupStep{m.Name, m.Setup.User, command})
		}
		log := "/var/tmp/" + m.Name + ".log"
		start := fmt.Sprintf("bash -c %s >%s 2>&1 </dev/null &", shellQuote(m.Start), log)
		ready := fmt.Sprintf(
			"timeout %g bash -c %s bash %s || { echo '%s was not ready in %s' >&2; [ ! -e %s ] || tail %[6]s >&2; exit 1; }",
			m.ReadyWithin.Seconds(), shellQuote(`until bash -c "$1" >/dev/null 2>&1; do sleep 0.3; done`), shellQuote(m.Ready), m.Name, m.ReadyWithin, log)
		if m.Image != nil {
			start, ready = m.portableSteps(log)
		}
		if m.Start != "" {
			steps = append(steps, SetupStep{m.Name, m.User, start})
		}
		if m.Ready != "" {
			steps = append(steps, SetupStep{m.Name, m.User, ready})
		}
	}
	return steps
}

func shellQuote(text string) string {
	return "'" + strings.ReplaceAll(strings.TrimSpace(text), "'", `'\''`) + "'"
}
