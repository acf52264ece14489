package classifiers

import (
	"cmp"
	"slices"
	"time"

	"amberlab/classifiers/yamlfile"
	"amberlab/monitor/event"
)

const (
	maxThreshold = 1000
	maxSteps     = 8
	// untilStep is the bit of a threshold's second condition, which takes an event off the count.
	untilStep = 1 << 1
)

// join says whose events may make up one match.
type join string

const (
	joinRun     join = "run"
	joinTree    join = "tree"
	joinProcess join = "process"
)

// owner numbers the process or tree behind e. It is 0 for the run, and for an
// event of no process. Where a trace or an older record gives only pids, each
// pid is a process, and all are in one tree.
func (j join) owner(e *event.Event) uint64 {
	switch process := cmp.Or(e.Process, e.PID); {
	case j == joinRun || process == 0:
		return 0
	case j == joinProcess:
		return uint64(process)
	}
	return uint64(cmp.Or(e.Tree, 1))
}

// pattern is what a rule asks of several events: a threshold or a sequence.
type pattern struct {
	within time.Duration
	join   join
	per    []*expression
	// count is 0 in a sequence.
	count    int
	distinct []*expression

	freezeOnOverflow bool
}

func (p *pattern) joinsProcesses() bool { return p != nil && p.join != joinRun }

// decodePattern returns a rule's conditions, and nil if it judges single events.
func (c *compiler) decodePattern(rule *yamlfile.Node) ([]*expression, *pattern) {
	var conditions []*yamlfile.Node
	var p pattern
	n := rule.Get("sequence")
	if n != nil {
		for _, key := range []string{"when", "threshold"} {
			rule.Lookup(key).Failf("%s cannot go with sequence, whose steps are the conditions (remove one of them)", key)
		}
		n.Only("steps", "within", "join", "per", "on_overflow")
		steps := n.Need("steps", `[event.kind == "open", event.kind == "exec"]`)
		if conditions = steps.Items(); len(conditions) < 2 || len(conditions) > maxSteps {
			steps.Failf("a sequence cannot have %d steps (give it 2 to %d)", len(conditions), maxSteps)
		}
	} else {
		conditions = append(conditions, rule.Need("when", `event.kind == "exec"`))
		n = rule.Get("threshold")
		n.Only("count", "distinct", "until", "within", "join", "per", "on_overflow")
		p.count = n.Need("count", "20").Int(0, 2, maxThreshold)
		p.distinct = c.values(n.Get("distinct"))
		if until := n.Get("until"); until != nil {
			if conditions = append(conditions, until); len(p.distinct) == 0 {
				until.Failf("until cannot tell which event to take off the count (add distinct)")
			}
		}
	}
	p.within = n.Need("within", "1m").Duration(0)
	p.join = yamlfile.Enum(n.Get("join"), joinRun, joinRun, joinTree, joinProcess)
	p.freezeOnOverflow = yamlfile.Enum(n.Get("on_overflow"), event.ActionAlert, event.ActionAlert, event.ActionFreeze) == event.ActionFreeze
	p.per = c.values(n.Get("per"))

	var steps []*expression
	for _, condition := range conditions {
		step := c.condition(condition)
		if p.joinsProcesses() && step != nil && step.kinds != nil && !slices.ContainsFunc(step.kinds, event.Kind.HasProcess) {
			condition.Failf("%s events name no process, so they cannot be joined by %s (use join: run, or a kind from the guest such as connect)", step.kinds[0], p.join)
		}
		steps = append(steps, step)
	}
	if n == nil {
		return steps, nil
	}
	return steps, &p
}
