package classifiers

import (
	"fmt"
	"slices"
	"time"

	"amberlab/monitor/event"
)

// Trial is how a rule held up to its tests.
type Trial struct {
	Rule   string `json:"rule"`
	Passed bool   `json:"passed"`
	Tests  int    `json:"tests"`
	// Problems has a line for each test that failed or is missing.
	Problems []string `json:"problems"`
}

// Test runs the tests that stand with a rule. The whole set judges each, so
// that the rule yields and has exceptions as it would in a run.
func (s *RuleSet) Test(id string) Trial {
	r := s.find(id)
	if r == nil {
		return Trial{Rule: id, Problems: []string{s.unknown(id).Error()}}
	}
	problems := []string{}
	for i, key := range []string{"fires", "near_miss"} {
		// The kernel matches a tripwire, so a trace can try only its message.
		if r.wires == nil && !slices.ContainsFunc(r.traces, func(t trace) bool { return t.fires == (i == 0) }) {
			problems = append(problems, fmt.Sprintf("%s: the rule has no %s test (add one under tests)", r.place, key))
		}
	}
	for _, t := range r.traces {
		if problem := t.try(s, id); problem != "" && t.name != "" {
			problems = append(problems, t.place+": "+t.name+": "+problem)
		} else if problem != "" {
			problems = append(problems, t.place+": "+problem)
		}
	}
	return Trial{Rule: id, Passed: len(problems) == 0, Tests: len(r.traces), Problems: problems}
}

// try returns what is wrong, if anything.
func (t trace) try(s *RuleSet, id string) string {
	findings, err := t.judge(s)
	var got []string
	for _, f := range findings {
		if f.Rule == id {
			got = append(got, f.Effect()+": "+f.Message)
		}
	}
	switch {
	case err != nil:
		return err.Error()
	case t.fires && len(got) == 0:
		return "the rule did not fire"
	case !t.fires && len(got) > 0:
		return "the near miss fired: " + got[0]
	case t.findings != nil && !slices.Equal(got, t.findings):
		return fmt.Sprintf("the findings are %q, not %q", got, t.findings)
	}
	return ""
}

func (t trace) judge(s *RuleSet) (all []event.Finding, err error) {
	engine, seq, now := s.NewEngine(), uint64(0), time.Unix(0, 0).UTC()
	for _, b := range t.bursts {
		for n := 1; n <= b.repeat; n++ {
			e := b.event(n)
			seq, now = seq+1, now.Add(b.wait)
			e.Seq, e.Time = seq, now
			findings, err := engine.Judge(&e)
			if err != nil {
				return nil, err
			}
			all = append(all, findings...)
		}
	}
	return all, nil
}
