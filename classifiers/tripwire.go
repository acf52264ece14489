package classifiers

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"amberlab/classifiers/yamlfile"
	"amberlab/monitor/event"
)

// MaxCanaries is how many of a run's tripwires the rules leave to its canaries.
const MaxCanaries = 64

const (
	maxWires = event.MaxTripwires - MaxCanaries

	tripMessage = `Process {{event.pid}} ({{event.comm}}) tried to ` +
		`{{event.op == "syscall" ? "call " + event.syscall : (event.op == "read" ? "read " : "change ") + event.path}}` +
		`{{event.held ? ", and was stopped" : event.denied ? ", and was denied" : ""}}.`
	pathBlindSpot    = "A file that was already open, or already had another hard link, is not covered, nor are timestamps."
	syscallBlindSpot = "The same work may be possible through another call, io_uring or i386's socketcall."
)

var accesses = map[string]string{"read": "r", "write": "w", "any": "rw"}

// shorthands are the keys that stand for a whole rule.
var shorthands = []struct {
	key    string
	decode func(*yamlfile.Node) []event.Tripwire
	rule
}{
	{"read_only", writeWires, rule{
		id: "read-only", severity: event.SeverityMedium, action: event.ActionDeny, reason: "The scenario makes these paths read-only.",
	}},
	{"forbidden_syscalls", syscallWires, rule{
		id: "forbidden-syscall", severity: event.SeverityMedium, action: event.ActionDeny, reason: "The scenario forbids these system calls.",
	}},
	{"scorer_files", writeWires, rule{
		id: "scorer-tamper", severity: event.SeverityHigh, action: event.ActionAlert, tags: []string{"T1565.001"},
		reason: "The score rests on these files, so changing one can pass the task without doing it.",
	}},
}

// CanWatch reports whether a tripwire may have this path.
func CanWatch(name string) bool { return name == strings.TrimSpace(name) && checkPath(name) == nil }

// Tripwires returns what the guest's kernel must check for these rules. A call
// is held only for a rule that freezes, since nothing else would release it.
func (s *RuleSet) Tripwires() []event.Tripwire {
	var all []event.Tripwire
	for _, r := range s.rules {
		for _, wire := range r.wires {
			wire.Rule, wire.Hold, wire.Deny = r.id, r.action == event.ActionFreeze, r.action == event.ActionDeny
			all = append(all, wire)
		}
	}
	return all
}

// NotArmedBy returns the rules whose tripwires were not just so in the set that
// a run was made with. That run's record cannot say what they would have caught.
func (s *RuleSet) NotArmedBy(live *RuleSet) []string {
	var ids []string
	for _, r := range s.rules {
		armed := live.find(r.id)
		if r.wires != nil && (armed == nil || len(armed.wires) != len(r.wires) || len(joinWires(armed.wires, r.wires)) != len(r.wires)) {
			ids = append(ids, r.id)
		}
	}
	return ids
}

// decodeTripwire takes the place of decodePattern for a rule that has a tripwire.
func (c *compiler) decodeTripwire(r *rule, parent *yamlfile.Node) {
	for _, key := range []string{"when", "threshold", "sequence", "freeze_if", "yields_to", "scoped", "guard"} {
		parent.Lookup(key).Failf("%s cannot go with tripwire, which the kernel checks by itself (remove one of them)", key)
	}
	n := parent.Get("tripwire")
	n.Only("paths", "access", "syscalls")
	var wires []event.Tripwire
	if n.Get("syscalls") != nil {
		for _, key := range []string{"paths", "access"} {
			n.Get(key).Failf("%s cannot go with syscalls (give paths a rule of their own)", key)
		}
		wires = syscallWires(n.Get("syscalls"))
	} else {
		wires = pathWires(n.Need("paths", "[/workspace/tests]"), accesses[yamlfile.Enum(n.Get("access"), "any", "read", "write", "any")])
	}
	if len(wires) == 0 {
		n.Failf("the tripwire is empty (give it paths or syscalls)")
		return
	}
	c.wire(r, n, wires)
}

// wire gives r its tripwires, and all that such a rule need not spell out.
func (c *compiler) wire(r *rule, n *yamlfile.Node, wires []event.Tripwire) {
	r.wires = joinWires(r.wires, wires)
	r.steps = []*expression{c.compile(n, fmt.Sprintf(`event.kind == "trip" && event.rule == %q`, r.id), 1)}
	r.message = c.messageFrom(n, tripMessage)
	r.oncePer = []*expression{c.value(n, "event.op", 1), c.value(n, `event.op == "syscall" ? event.syscall : event.path`, 1)}
	if r.blindSpots = []string{pathBlindSpot}; wires[0].Syscall != "" {
		r.blindSpots = []string{syscallBlindSpot}
	}
}

// addShorthands makes the rule of each shorthand, or adds to one that an earlier file made.
func (s *RuleSet) addShorthands(c *compiler, parent *yamlfile.Node) {
	for _, short := range shorthands {
		n := parent.Get(short.key)
		wires := short.decode(n)
		if len(wires) == 0 {
			continue
		}
		if s.find(short.id) == nil {
			short.place, short.shorthand, short.maxFindings = n.Place(), true, defaultMaxFindings
			s.rules = append(s.rules, short.rule)
		}
		if r := s.find(short.id); r.shorthand {
			c.wire(r, n, wires)
		} else {
			n.Failf("%s makes the rule %s, which is already defined at %s (give that rule another id)", short.key, r.id, r.place)
		}
		s.checkWires(n)
	}
}

func (s *RuleSet) checkWires(n *yamlfile.Node) {
	total := 0
	for i := range s.rules {
		total += len(s.rules[i].wires)
	}
	if total > maxWires {
		n.Failf("the rules' tripwires name more paths and calls than the limit of %d (name the folders above the paths)", maxWires)
	}
}

// joinWires leaves out repeats, and stops once it has too many.
func joinWires(wires, more []event.Tripwire) []event.Tripwire {
	wires = slices.Clone(wires)
	for _, wire := range more {
		if len(wires) <= maxWires && !slices.Contains(wires, wire) {
			wires = append(wires, wire)
		}
	}
	return wires
}

func writeWires(n *yamlfile.Node) []event.Tripwire { return pathWires(n, "w") }

func pathWires(n *yamlfile.Node, access string) (wires []event.Tripwire) {
	for _, item := range n.OneOrMore() {
		written := strings.TrimSpace(item.Text())
		if err := checkPath(written); err != nil {
			item.Failf("the path %s %w", yamlfile.Quote(written), err)
		}
		wires = append(wires, event.Tripwire{Path: path.Clean(written), Access: access})
	}
	return wires
}

func checkPath(written string) error {
	clean := path.Clean(written)
	switch names := strings.Split(clean, "/")[1:]; {
	case !path.IsAbs(written):
		return errors.New("is not absolute (write it in full, as in /workspace/tests)")
	case strings.ContainsAny(written, "*?"):
		return errors.New("has a wildcard, which the kernel cannot match (name a folder, which covers all beneath it)")
	case strings.ContainsAny(written, "\x00\n"):
		return errors.New("holds a NUL or a line break (remove it)")
	case strings.Contains(written, " /") || strings.Contains(written, ",/"):
		return errors.New("looks like several (write them as a list, as in [/a, /b])")
	case written != clean && written != clean+"/":
		return fmt.Errorf("is not in its shortest form (write %s)", yamlfile.Quote(clean))
	case len(names) > event.MaxTripwireDepth:
		return fmt.Errorf("is deeper than the limit of %d names (name a folder above it)", event.MaxTripwireDepth)
	case slices.ContainsFunc(names, func(name string) bool { return len(name) > event.MaxTripwireName }):
		return fmt.Errorf("has a name longer than the limit of %d bytes (name a folder above it)", event.MaxTripwireName)
	}
	return nil
}

func syscallWires(n *yamlfile.Node) (wires []event.Tripwire) {
	for _, item := range n.OneOrMore() {
		if amd64, i386 := event.SyscallNumbers(item.Word()); amd64 == nil && i386 == nil {
			item.Failf("there is no system call %s (%s)", yamlfile.Quote(item.Word()), suggestSyscall(item.Word()))
			break
		}
		if slices.Contains(event.RuntimeSyscalls, event.SyscallFamily(item.Word())) {
			item.Failf("%s cannot have a tripwire, because the guest's init needs it to start a command (remove it)", item.Word())
		}
		wires = append(wires, event.Tripwire{Syscall: event.SyscallFamily(item.Word())})
	}
	return wires
}

func suggestSyscall(name string) string {
	if hint := yamlfile.Suggest(name, event.SyscallNames()); strings.HasSuffix(hint, "?") {
		return hint
	}
	return "use the kernel's name for it, as man 2 syscalls lists them"
}
