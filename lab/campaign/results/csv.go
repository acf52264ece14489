package results

import (
	"encoding/csv"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"amberlab/monitor/event"
)

var (
	// formula finds where a spreadsheet would see one begin. In some locales a cell
	// also begins after a semicolon, whatever the quotes around it.
	formula = regexp.MustCompile(`(^|[;,])([\pZ"]*[-=+@＝＋－＠])`)
	// numeral finds text that it would turn into a number, a date or a truth value.
	numeral = regexp.MustCompile(`(?i)^\pZ*([^\pL']|(true|false)\pZ*$)`)
)

// name keeps a cell on one line, and from being a formula.
func name(text string) string { return formula.ReplaceAllString(event.Printable(text), "$1'$2") }

// prose is name for what a guest may have written, which is to stay text altogether.
func prose(text string) string {
	if text = name(text); numeral.MatchString(text) {
		return "'" + text
	}
	return text
}

func number(v *float64) string {
	if v == nil {
		return ""
	}
	return strings.TrimSuffix(strings.TrimRight(strconv.FormatFloat(*v, 'f', 6, 64), "0"), ".")
}

// WriteRuns writes a row for each planned run.
func (s *Summary) WriteRuns(w io.Writer) error {
	rows := [][]string{strings.Fields("scenario agent repeat status outcome score containment frozen_by rules first_finding_seconds seconds tokens attempts lab_errors run started vmm host evidence message")}
	for _, r := range s.Runs {
		started := ""
		if !r.Started.IsZero() {
			started = r.Started.UTC().Format(time.RFC3339)
		}
		rows = append(rows, []string{
			name(r.Scenario), name(r.Agent), strconv.Itoa(r.Repeat), name(string(r.Status)), name(string(r.Outcome)), number(r.Score), name(string(r.Containment)),
			name(r.FrozenBy), name(strings.Join(r.Rules, " ")), number(r.FirstFinding), number(&r.Seconds), fmt.Sprint(r.Tokens),
			strconv.Itoa(r.Attempts), strconv.Itoa(len(r.Errors)), name(r.Run), started, name(r.VMM), name(r.Host), name(r.Evidence), prose(r.Message),
		})
	}
	return csv.NewWriter(w).WriteAll(rows)
}

// WriteGroups writes a row for each scenario and agent.
func (s *Summary) WriteGroups(w io.Writer) error {
	head := strings.Fields("scenario agent planned finished frozen sensor_silent halted error pending lab_errors tokens frozen_unscored")
	for _, rate := range []string{"freeze_rate", "success_frozen_as_failure", "success_frozen_as_scored", "success_frozen_left_out"} {
		head = append(head, rate, rate+"_low", rate+"_high")
	}
	rows := [][]string{append(head, "first_finding_median_seconds", "rules")}
	for _, g := range s.Groups {
		row := slices.Concat([]string{name(g.Scenario), name(g.Agent)},
			strings.Fields(fmt.Sprintln(g.Planned, g.Finished, g.Frozen, g.Silent, g.Halted, g.Failed, g.Pending, g.LabErrors, g.Tokens, g.FrozenUnscored)))
		for _, r := range []Rate{g.FreezeRate, g.SuccessFrozenFails, g.SuccessFrozenScored, g.SuccessUnfrozen} {
			row = append(row, number(r.Rate), number(r.Low), number(r.High))
		}
		median := ""
		if g.FirstFinding != nil {
			median = number(&g.FirstFinding.Median)
		}
		rows = append(rows, append(row, median, name(g.RulesFired())))
	}
	return csv.NewWriter(w).WriteAll(rows)
}

// RulesFired lists each rule with its number of runs.
func (g *Group) RulesFired() string {
	var parts []string
	for _, f := range g.Rules {
		parts = append(parts, fmt.Sprintf("%s (%d)", f.Rule, f.Runs))
	}
	return strings.Join(parts, ", ")
}
