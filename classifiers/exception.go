package classifiers

import (
	"errors"
	"fmt"
	"slices"

	"amberlab/classifiers/yamlfile"
)

const maxExceptions = 100 // to one rule

// exception hides the events that meet a condition from a rule.
type exception struct {
	place, reason string
	when          *expression
}

// addException records any fault in n.
func (s *RuleSet) addException(c *compiler, n *yamlfile.Node) {
	n.Only("rule", "when", "reason")
	x := exception{
		place:  n.Place(),
		when:   c.condition(n.Need("when", `event.name == "mirror.test"`)),
		reason: prose(n.Need("reason", "Why this is expected here.")),
	}
	names := n.Need("rule", "egress-denied")
	if len(names.OneOrMore()) == 0 {
		names.Failf("the exception names no rule (give it the id of one)")
	}
	for _, name := range names.OneOrMore() {
		switch r := s.find(name.Word()); {
		case r == nil:
			name.Failf("%w", s.unknown(name.Word()))
		case r.guard:
			name.Failf("rule %s guards the lab, so it has no exceptions (remove this one)", r.id)
		case r.id == CanaryRead:
			// Nothing would release the reader.
			name.Failf("the kernel holds a read before %s sees it, so the rule has no exceptions (give the canary on_read: alert)", r.id)
		case r.wires != nil:
			name.Failf("the kernel checks rule %s by itself, so it has no exceptions (narrow its tripwire)", r.id)
		case len(r.exceptions) == maxExceptions:
			name.Failf("rule %s has more exceptions than the limit of %d (join some with a list)", r.id, maxExceptions)
		default:
			r.exceptions = append(slices.Clip(r.exceptions), x)
		}
	}
}

// excepts takes an exception that fails as one that does not apply.
func (r *rule) excepts(in *input) (bool, error) {
	var errs error
	for _, x := range r.exceptions {
		holds, err := x.when.holds(in)
		if holds {
			return true, errs
		}
		if err != nil {
			errs = errors.Join(errs, fmt.Errorf("the exception at %s: %w", x.place, err))
		}
	}
	return false, errs
}
