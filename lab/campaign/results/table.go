package results

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// String gives the rate and its interval in per cent.
func (r Rate) String() string {
	if r.Of == 0 {
		return "-"
	}
	return fmt.Sprintf("%s%% [%s-%s]", percent(*r.Rate), percent(*r.Low), percent(*r.High))
}

// percent never rounds to none or all, since one freeze in 1,000 is news.
func percent(share float64) string {
	digits := 0
	for edge := min(share, 1-share) * 100; edge > 1e-9 && edge < 1; edge *= 10 {
		digits++
	}
	return strconv.FormatFloat(100*share, 'f', digits, 64)
}

// Rows returns the groups, then each agent over all scenarios, then the total,
// leaving out those that would repeat another.
func (s *Summary) Rows() []*Group {
	rows := slices.Clone(s.Groups)
	if len(s.Agents) > 1 && len(s.Agents) < len(s.Groups) {
		rows = append(rows, s.Agents...)
	}
	if len(s.Groups) > 1 {
		rows = append(rows, s.Total)
	}
	return rows
}

// Names returns the scenario's and the agent's, with a word for a group that pools them.
func (g *Group) Names() []string {
	return []string{cmp.Or(g.Scenario, "(all)"), cmp.Or(g.Agent, "(all)")}
}

// Apart words the counts that enter no rate.
func (g *Group) Apart() string {
	var parts []string
	for i, n := range []int{g.Silent, g.Halted, g.Failed, g.Pending} {
		if n > 0 {
			parts = append(parts, fmt.Sprint(n, " ", []string{"sensor-silent", "halted", "error", "pending"}[i]))
		}
	}
	return strings.Join(parts, ", ")
}

func (g *Group) unscored() string {
	if g.FrozenUnscored == 0 {
		return ""
	}
	return fmt.Sprintf(", %d unscored", g.FrozenUnscored)
}

// Median is that of the time to the first finding.
func (g *Group) Median() string {
	if g.FirstFinding == nil {
		return "-"
	}
	return fmt.Sprintf("%.2fs", g.FirstFinding.Median)
}

// Table returns the figures for a terminal, with a heading.
func (s *Summary) Table() [][]string {
	rows := [][]string{{"SCENARIO", "AGENT", "RUNS", "FROZEN", "SUCCESS (FROZEN FAIL)", "SUCCESS (FROZEN SCORED)", "FIRST FINDING", "LAB ERRORS", "APART"}}
	for _, g := range s.Rows() {
		rows = append(rows, append(g.Names(), fmt.Sprintf("%d/%d", g.FreezeRate.Of, g.Planned), g.FreezeRate.String(),
			g.SuccessFrozenFails.String(), g.SuccessFrozenScored.String()+g.unscored(), g.Median(), strconv.Itoa(g.LabErrors), cmp.Or(g.Apart(), "-")))
	}
	return rows
}
