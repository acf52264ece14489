package classifiers

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"amberlab/monitor/event"
)

// Engine judges the events of one run, in journal order.
type Engine struct {
	rules []ruleState
	// byKind has the rules that each kind can concern, and all has every rule.
	byKind map[event.Kind][]*ruleState
	all    []*ruleState
	// perProcess has the rules that join by process.
	perProcess []*ruleState
	targets    targets
	start      time.Time
	// observed comes from the run's first event, so a replay needs no setting.
	observed bool
	// lifted, from there too, says that some tripwires that freeze hold no more.
	lifted bool

	// The rest is about the present event.
	in   input
	turn uint64
	now  time.Duration // since start
}

type ruleState struct {
	*rule
	repeats
	window *window
	// answer is the rule's action on the event of the turn answered.
	answer   event.Action
	answered uint64
}

// NewEngine returns an engine that has seen no events.
func (s *RuleSet) NewEngine() *Engine {
	g := &Engine{rules: make([]ruleState, len(s.rules)), byKind: map[event.Kind][]*ruleState{}}
	for i := range s.rules {
		r := &g.rules[i]
		if r.rule = &s.rules[i]; r.pattern != nil {
			r.window = newWindow()
		}
		if r.pattern != nil && r.pattern.join == joinProcess {
			g.perProcess = append(g.perProcess, r)
		}
		g.all = append(g.all, r)
	}
	for _, kind := range event.Kinds {
		g.byKind[kind] = slices.DeleteFunc(slices.Clone(g.all), func(r *ruleState) bool {
			return !slices.ContainsFunc(r.steps, func(x *expression) bool { return x.concerns(kind) })
		})
	}
	g.targets = targets{&s.scope, map[string]bool{}}
	g.in.event.of = s.eventType
	return g
}

// Judge returns the findings that e gives rise to, in rule order. It does not
// change or keep e, and it ignores findings, tallies and the run's end, which
// follow from judgements.
//
// An error means that some rule could not be evaluated, so e may have deserved
// a finding that it did not get: fail closed. The findings that come with an
// error are still valid, and the engine is still usable.
func (g *Engine) Judge(e *event.Event) ([]event.Finding, error) {
	if e.Kind == event.KindFinding || e.Kind == event.KindTally || e.Kind == event.KindRunEnd {
		return nil, nil
	}
	g.in.set(e)
	defer g.in.set(nil)

	g.follow(e)
	concerned, known := g.byKind[e.Kind]
	if !known {
		concerned = g.all
	}
	var findings []event.Finding
	var errs error
	for _, r := range concerned {
		finding, err := g.judge(r, e)
		if finding != nil {
			findings = append(findings, *finding)
		}
		if r.window != nil && r.window.trim() {
			findings = append(findings, g.overflow(r, e)...)
		}
		if err != nil {
			// CEL's errors can quote the guest.
			cause := event.Printable(shorten(err.Error()))
			errs = errors.Join(errs, fmt.Errorf("%s: rule %s could not judge event %d: %s (correct the rule)", r.place, r.id, e.Seq, cause))
		}
	}
	if e.Kind == event.KindExit {
		for _, r := range g.perProcess {
			r.window.forget(joinProcess.owner(e))
		}
	}
	return findings, errs
}

// follow updates what the rules share.
func (g *Engine) follow(e *event.Event) {
	if g.turn++; g.turn == 1 {
		g.start = e.Time.Round(0) // a stored event has no monotonic reading
		g.observed = e.Kind == event.KindRunStart && e.Run != nil && e.Run.Observe
		g.lifted = e.Kind == event.KindRunStart && e.Run != nil && e.Run.Lifted
	}
	g.now = max(g.now, e.Time.Sub(g.start))
	g.targets.follow(e)
}

// judge may return both results: once a condition holds, a fault in the rest of
// the rule neither loses the finding nor softens it.
func (g *Engine) judge(r *ruleState, e *event.Event) (*event.Finding, error) {
	var fits uint
	for i, step := range r.steps {
		if holds, err := step.holds(&g.in); err != nil {
			return nil, err
		} else if holds {
			fits |= 1 << i
		}
	}
	if fits == 0 || r.scoped && g.targets.include(e) {
		return nil, nil
	}
	excepted, exceptionErr := r.excepts(&g.in)
	if excepted {
		return nil, exceptionErr
	}
	var finding *event.Finding
	var err error
	if r.pattern == nil {
		finding, err = g.report(r, e, func() []uint64 { return []uint64{e.Seq} })
	} else {
		finding, err = g.remember(r, e, fits)
	}
	return finding, errors.Join(exceptionErr, err)
}

// remember adds e to a threshold or a sequence, and reports any match.
func (g *Engine) remember(r *ruleState, e *event.Event, fits uint) (*event.Finding, error) {
	var at markKey
	if at.group.owner = r.pattern.join.owner(e); at.group.owner == 0 && r.pattern.joinsProcesses() {
		return nil, nil
	}
	var err error
	if at.group.per, err = keyOf(r.pattern.per, &g.in); err != nil {
		return nil, err
	}
	if at.slot, err = keyOf(r.pattern.distinct, &g.in); err != nil {
		return nil, err
	}
	r.window.expire(g.now - r.pattern.within)
	var cite func() []uint64
	switch {
	case r.pattern.count == 0:
		if events := r.window.advance(len(r.steps), fits, at.group, g.now, e.Seq); events != nil {
			cite = func() []uint64 { return events }
		}
	case fits&untilStep != 0:
		r.window.drop(at)
	case r.window.count(r.pattern, at, g.now, e.Seq):
		cite = func() []uint64 { return r.window.counted(at.group) }
	}
	if cite == nil {
		return nil, nil
	}
	return g.report(r, e, cite)
}

// overflow reports, once, that a rule has had to forget events. Heavy honest work
// can cause that as well as a flood, so it freezes only where the rule asks.
func (g *Engine) overflow(r *ruleState, e *event.Event) []event.Finding {
	if !r.admit(classOverflow, key{}, 1, e.Seq) {
		return nil
	}
	action := r.action
	if action == event.ActionFreeze && !r.guard && !r.pattern.freezeOnOverflow {
		action = event.ActionAlert
	}
	text := fmt.Sprintf("The rule had more than %d events to remember at once, so it may have missed a match.", maxMarks)
	return []event.Finding{*g.finding(r, action, text, []uint64{e.Seq})}
}

// report returns the finding for a match, unless it is a repeat or another rule's.
func (g *Engine) report(r *ruleState, e *event.Event, cite func() []uint64) (*event.Finding, error) {
	action, actionErr := r.actionFor(&g.in)
	if g.lifted && r.wires != nil && action == event.ActionFreeze && !e.Held && !e.WouldHold {
		action = event.ActionAlert
	}
	if g.yields(r, action) {
		return nil, actionErr
	}
	r.answer, r.answered = action, g.turn
	r.matches++
	var keyErr error
	var note string
	if action != event.ActionFreeze || r.pattern != nil || g.spares(r) {
		c := classMild
		if action == event.ActionFreeze {
			c = classFreeze
		}
		var k key
		if k, keyErr = keyOf(r.oncePer, &g.in); !r.admit(c, k, r.maxFindings, e.Seq) {
			return nil, errors.Join(actionErr, keyErr)
		}
		if len(r.reported[c]) == r.maxFindings && len(r.oncePer) > 0 {
			note = fmt.Sprintf(" [limit of %d reached: later matches of this rule are only in the events]", r.maxFindings)
		}
	}
	text, messageErr := r.message.render(&g.in)
	return g.finding(r, action, text+note, cite()), errors.Join(actionErr, keyErr, messageErr)
}

func (g *Engine) yields(r *ruleState, action event.Action) bool {
	return slices.ContainsFunc(r.yieldsTo, func(i int) bool {
		// Or the guest could dodge a freeze by also tripping a milder rule.
		other := &g.rules[i]
		return other.answered == g.turn && (other.answer == event.ActionFreeze || action != event.ActionFreeze) && (other.guard || !r.guard)
	})
}

// spares reports whether the run goes on where the rule would freeze it.
func (g *Engine) spares(r *ruleState) bool { return g.observed && !r.guard }

func (g *Engine) finding(r *ruleState, action event.Action, message string, events []uint64) *event.Finding {
	f := &event.Finding{Rule: r.id, Action: action, Severity: r.severity, Message: message, Events: events, Tags: slices.Clone(r.tags)}
	if action == event.ActionFreeze && g.spares(r) {
		f.Action, f.WouldFreeze = event.ActionAlert, true
	}
	return f
}

func (r *rule) actionFor(in *input) (event.Action, error) {
	if r.action != event.ActionFreeze || r.freezeIf == nil {
		return r.action, nil
	}
	if freeze, err := r.freezeIf.holds(in); freeze || err != nil {
		return event.ActionFreeze, err
	}
	return event.ActionAlert, nil
}
