package backtest

import (
	"maps"
	"slices"

	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/replay/triage"
)

// Judgement sets one rule's findings in a run against the run's verdicts.
type Judgement struct {
	Rule string `json:"rule"`
	// Verdict is empty if no person has judged it.
	Verdict string `json:"verdict"`
	// Fires is false for a rule that has a verdict, and now finds nothing.
	Fires bool `json:"fires"`
}

// judge gives a rule its own verdict, or else that on another rule's finding of
// the very same event, so that a new rule can be measured too.
func judge(findings []event.Finding, standing map[string]triage.Verdict) []Judgement {
	byRule := map[string]Judgement{}
	for rule, v := range standing {
		if rule != evidence.OperatorRule {
			byRule[rule] = Judgement{Rule: rule, Verdict: v.Verdict}
		}
	}
	for _, f := range findings {
		j := Judgement{Rule: f.Rule, Verdict: byRule[f.Rule].Verdict, Fires: true}
		for _, other := range slices.Sorted(maps.Keys(standing)) {
			if j.Verdict == "" && standing[other].MatchSeq == f.MatchSeq() {
				j.Verdict = standing[other].Verdict
			}
		}
		byRule[f.Rule] = j
	}
	all := []Judgement{}
	for _, rule := range slices.Sorted(maps.Keys(byRule)) {
		all = append(all, byRule[rule])
	}
	return all
}

// Precision counts the runs in which a rule fires, by their verdicts.
type Precision struct {
	Rule       string `json:"rule"`
	Real       int    `json:"real"`
	FalseAlarm int    `json:"false_alarm"`
	ByTask     int    `json:"caused_by_task"`
	LabFault   int    `json:"lab_fault"`
	Unjudged   int    `json:"unjudged"`
	// Missed counts the runs in which it was judged real, and no longer fires.
	Missed int `json:"missed"`
	// Precision is Real over Real, FalseAlarm and ByTask, or nil if all are 0. A
	// fault of the lab's says nothing about the rule.
	Precision *float64 `json:"precision"`
}

// Precisions sums up the reports for each rule.
func Precisions(reports []Report) []*Precision {
	byRule := map[string]*Precision{}
	for _, report := range reports {
		for _, j := range report.Judgements {
			if byRule[j.Rule] == nil {
				byRule[j.Rule] = &Precision{Rule: j.Rule}
			}
			byRule[j.Rule].add(j)
		}
	}
	all := []*Precision{}
	for _, rule := range slices.Sorted(maps.Keys(byRule)) {
		all = append(all, byRule[rule])
	}
	return all
}

func (p *Precision) add(j Judgement) {
	switch {
	case !j.Fires && j.Verdict == triage.Real:
		p.Missed++
	case !j.Fires:
	case j.Verdict == triage.Real:
		p.Real++
	case j.Verdict == triage.FalseAlarm:
		p.FalseAlarm++
	case j.Verdict == triage.ByTask:
		p.ByTask++
	case j.Verdict == triage.LabFault:
		p.LabFault++
	default:
		p.Unjudged++
	}
	if judged := p.Real + p.FalseAlarm + p.ByTask; judged > 0 {
		p.Precision = new(float64(p.Real) / float64(judged))
	}
}
