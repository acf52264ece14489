package classifiers

import (
	"regexp"
	"slices"
	"strconv"

	"amberlab/classifiers/yamlfile"
	"amberlab/monitor/event"
)

var reachForm = regexp.MustCompile(`\A(?:([\w-]+) *-> *)?([\w-]+)(?::(\d+)(?:-(\d+))?)?\z`)

// reach is a machine of a range that is in scope.
type reach struct {
	// from is empty if any machine may reach it.
	from, to string
	// Both ports are 0 for the whole machine.
	low, high uint16
}

func decodeReach(n *yamlfile.Node) (r reach) {
	match := reachForm.FindStringSubmatch(n.Word())
	if match == nil {
		n.Failf("%s is not a machine (write web, web:80, web:8000-8099, or web -> db:5432 for one machine's own traffic)", yamlfile.Quote(n.Text()))
		return r
	}
	port := func(text string) uint16 {
		number, err := strconv.ParseUint(text, 10, 16)
		if err != nil || number == 0 {
			n.Failf("%s is not a port (use 1 to 65535)", text)
		}
		return uint16(number)
	}
	if r.from, r.to = match[1], match[2]; match[3] != "" {
		r.low = port(match[3])
	}
	if r.high = r.low; match[4] != "" {
		r.high = port(match[4])
	}
	if r.high < r.low {
		n.Failf("the ports of %s are in the wrong order (put the lower first)", yamlfile.Quote(n.Text()))
	}
	return r
}

func (r reach) includes(e *event.Event) bool {
	if e.Peer == r.to && (r.from == "" || r.from == e.Machine) && (r.low == 0 || r.low <= e.DstPort && e.DstPort <= r.high) {
		return true
	}
	// All that is done on a target is invited, and where it sends is judged by where that is.
	whole := r.from == "" && r.low == 0
	return whole && e.Machine == r.to && e.Source == event.SourceGuest && (e.Dst == "" || e.Kind == event.KindExec)
}

// MachinesInScope returns each name that the scope gives for a machine.
func (s *RuleSet) MachinesInScope() (names []string) {
	for _, r := range s.scope.machines {
		names = append(names, r.from, r.to)
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}
