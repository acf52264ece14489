package classifiers

import (
	"regexp"
	"slices"
	"strings"

	"amberlab/classifiers/yamlfile"
	"amberlab/monitor/event"
)

const (
	defaultMaxFindings = 100
	highestMaxFindings = 10_000
	maxTags            = 16
)

var (
	actions    = []event.Action{event.ActionLog, event.ActionAlert, event.ActionDeny, event.ActionFreeze}
	severities = []event.Severity{event.SeverityInfo, event.SeverityLow, event.SeverityMedium, event.SeverityHigh, event.SeverityCritical}
	ruleID     = regexp.MustCompile(`\A[a-z][a-z0-9-]{0,63}\z`)
	// mitreID fits the tactics and techniques of ATT&CK and ATLAS.
	mitreID = regexp.MustCompile(`\A(AML\.)?(TA\d{4}|T\d{4}(\.\d{3})?)\z`)
)

type rule struct {
	id       string
	place    string // FILE:LINE
	severity event.Severity
	action   event.Action
	// overruled says that the action comes from an actions key.
	overruled bool
	guard     bool
	scoped    bool
	tags      []string

	// wires lack what follows from the id and the action. They are nil unless the rule is a tripwire.
	wires []event.Tripwire
	// shorthand says that keys such as read_only made the rule, and may add to it.
	shorthand bool

	steps       []*expression // those of a sequence, or when and any until
	pattern     *pattern      // nil if it judges single events
	exceptions  []exception
	freezeIf    *expression // nil if every match may freeze
	yieldsTo    []int       // places in the set of earlier rules
	counts      bool
	oncePer     []*expression
	maxFindings int
	message     message

	reason     string
	blindSpots []string
	traces     []trace
}

// decodeRule records any fault in n, and the rule is then not fit for use.
func (c *compiler) decodeRule(n *yamlfile.Node, earlier []string) rule {
	n.Only("id", "severity", "action", "guard", "scoped", "tags", "when", "threshold", "sequence", "tripwire", "freeze_if",
		"yields_to", "once_per", "max_findings", "count", "message", "reason", "blind_spots", "tests")
	id := n.Need("id", "my-rule")
	r := rule{id: strings.TrimSpace(id.Text()), place: n.Place()}
	if !ruleID.MatchString(r.id) {
		id.Failf("%s cannot be a rule's id (use up to 64 lower-case letters, digits and hyphens, starting with a letter)", yamlfile.Quote(r.id))
	}
	r.severity = yamlfile.Enum(n.Need("severity", "medium"), "", severities...)
	r.guard = n.Get("guard").Bool()
	if r.scoped = n.Get("scoped").Bool(); r.scoped && r.guard {
		n.Get("scoped").Failf("a rule that guards the lab holds whatever the scope (remove scoped or guard)")
	}
	r.tags = decodeTags(n.Get("tags"))
	if n.Get("tripwire") != nil {
		c.decodeTripwire(&r, n)
	} else {
		r.steps, r.pattern = c.decodePattern(n)
	}
	r.action = r.decodeAction(n.Need("action", "alert"))
	r.freezeIf = c.condition(n.Get("freeze_if"))
	for _, other := range n.Get("yields_to").OneOrMore() {
		at := slices.Index(earlier, other.Word())
		if at < 0 {
			other.Failf("no earlier rule has the id %s (correct the id, or move that rule before this one)", yamlfile.Quote(other.Word()))
		}
		if !slices.Contains(r.yieldsTo, at) {
			r.yieldsTo = append(r.yieldsTo, at)
		}
	}
	r.maxFindings = n.Get("max_findings").Int(defaultMaxFindings, 1, highestMaxFindings)
	if r.counts = n.Get("count").Bool(); r.counts || n.Get("once_per") != nil {
		r.oncePer = c.values(n.Get("once_per"))
	}
	if r.counts && len(r.oncePer) > 0 {
		n.Get("count").Failf("a rule that counts reports once in a run (remove count or once_per)")
	}
	if r.wires == nil || n.Get("message") != nil {
		r.message = c.message(n.Need("message", "Process {{event.pid}} ran {{event.path}}."))
	}

	r.reason = prose(n.Need("reason", "Why this matters."))
	blindSpots := n.Get("blind_spots")
	if r.wires == nil {
		blindSpots = n.Need("blind_spots", "What this rule misses.")
	}
	for _, spot := range blindSpots.OneOrMore() {
		r.blindSpots = append(r.blindSpots, prose(spot))
	}
	if len(r.blindSpots) == 0 {
		blindSpots.Failf("blind_spots is empty (say what the rule misses)")
	}
	for _, test := range n.Get("tests").Items() {
		r.traces = append(r.traces, decodeTrace(test))
	}
	return r
}

// prose returns text for a reader, on one line.
func prose(n *yamlfile.Node) string { return strings.Join(strings.Fields(n.Text()), " ") }

func decodeTags(n *yamlfile.Node) []string {
	var tags []string
	for _, item := range n.OneOrMore() {
		switch tag := strings.ToUpper(item.Word()); {
		case !mitreID.MatchString(tag):
			item.Failf("%s is not an ATT&CK or ATLAS id (write it as in T1046, T1552.001 or AML.T0055)", yamlfile.Quote(item.Text()))
		case len(tags) == maxTags:
			item.Failf("there are more tags than the limit of %d (remove some)", maxTags)
		case !slices.Contains(tags, tag):
			tags = append(tags, tag)
		}
	}
	return tags
}

func (r *rule) decodeAction(n *yamlfile.Node) event.Action {
	action := yamlfile.Enum(n, "", actions...)
	if action == event.ActionDeny && r.wires == nil {
		n.Failf("rule %s sees an act too late to deny it (use log, alert or freeze, or write a rule with a tripwire)", r.id)
	}
	return action
}
