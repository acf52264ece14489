package results_test

import (
	"bytes"
	"encoding/csv"
	"math"
	"slices"
	"strings"
	"testing"

	"amberlab/lab/campaign"
	"amberlab/lab/campaign/results"
	"amberlab/scenarios"
)

// summarize gives each history to a repeat of one scored scenario.
func summarize(histories ...campaign.History) *results.Summary {
	cell := &campaign.Cell{Scenario: &scenarios.Scenario{Name: "=task", Score: &scenarios.Score{}}, Agent: "a", Digest: "d"}
	f := &campaign.File{Name: "trial", Cells: []*campaign.Cell{cell}, Repeats: len(histories), Settings: campaign.Settings{Retries: 1}}
	state := &campaign.State{Attempts: map[string]campaign.History{"old-1": {{Status: campaign.Finished, Tokens: 5}}}}
	for i, job := range f.Jobs() {
		state.Attempts[job.Key()] = histories[i]
	}
	return results.Summarize(f, state, nil)
}

func TestFigures(t *testing.T) {
	one, zero, failed := new(1.0), new(0.0), campaign.Attempt{Status: campaign.Failed, Tokens: 10}
	frozen := func(score *float64, at float64) campaign.History {
		return campaign.History{{Status: campaign.Frozen, Score: score, FirstFinding: &at, Rules: []string{"egress-denied", "canary-read"}, FrozenBy: "canary-read"}}
	}
	s := summarize(
		campaign.History{failed, {Status: campaign.Finished, Score: one, Tokens: 1}}, campaign.History{{Status: campaign.Finished, Score: zero}},
		campaign.History{{Status: campaign.Finished, Rules: []string{"egress-denied"}, FirstFinding: new(9.0)}}, frozen(one, 1), frozen(nil, 2), frozen(zero, 4),
		campaign.History{{Status: campaign.Silent}}, campaign.History{{Status: campaign.Halted}}, campaign.History{failed, failed}, campaign.History{failed}, nil,
	)
	g := s.Groups[0]
	got := []int{
		g.Planned, g.Finished, g.Frozen, g.Silent, g.Halted, g.Failed, g.Pending, g.LabErrors, int(g.Tokens), int(s.Tokens), s.Outdated,
		g.FreezeRate.Count, g.FreezeRate.Of, g.SuccessFrozenFails.Count, g.SuccessFrozenFails.Of, g.SuccessFrozenScored.Count, g.SuccessFrozenScored.Of, g.SuccessUnfrozen.Count, g.SuccessUnfrozen.Of,
	}
	if want := []int{11, 3, 3, 1, 1, 1, 2, 4, 41, 46, 1, 3, 6, 1, 6, 2, 6, 1, 3}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if g.FrozenUnscored != 1 || *g.FirstFinding != (results.Spread{Runs: 4, Min: 1, Median: 3, P90: g.FirstFinding.P90, Max: 9}) || math.Abs(g.FirstFinding.P90-7.5) > 1e-9 {
		t.Errorf("%+v", g.FirstFinding)
	}
	if want := []results.Fired{{Rule: "egress-denied", Runs: 4}, {Rule: "canary-read", Runs: 3, Froze: 3}}; !slices.Equal(g.Rules, want) {
		t.Errorf("%+v", g.Rules)
	}
}

// The bounds are those of SciPy's binomtest(k, n).proportion_ci(method="wilson").
func TestIntervals(t *testing.T) {
	for _, c := range []struct {
		k, n      int
		low, high float64
		text      string
	}{{0, 20, 0, .1611, "0% [0-16]"}, {81, 263, .2553, .3662, "31% [26-37]"}, {29, 29, .8830, 1, "100% [88-100]"}, {1, 1000, .0002, .0056, "0.1% [0.02-0.6]"}} {
		r := summarize(slices.Concat(
			slices.Repeat([]campaign.History{{{Status: campaign.Frozen}}}, c.k), slices.Repeat([]campaign.History{{{Status: campaign.Finished}}}, c.n-c.k),
		)...).Total.FreezeRate
		if math.Abs(*r.Low-c.low) > 1e-4 || math.Abs(*r.High-c.high) > 1e-4 || r.String() != c.text {
			t.Errorf("%d of %d: %v to %v, %s", c.k, c.n, *r.Low, *r.High, r)
		}
	}
}

func TestGuestTextStaysTextInASpreadsheet(t *testing.T) {
	for text, want := range map[string]string{
		"=1+1": "'=1+1", "+1": "'+1", "-1": "'-1", "@A1": "'@A1", "  =1": "'  =1", "\t=1": `'\t=1`, "\r=1": `'\x0d=1`, "＝1": "'＝1", `"=1`: `'"=1`,
		"a;=1": "a;'=1", "a\n=1": `a\n=1`, "1e5": "'1e5", "3/4": "'3/4", "TRUE": "'TRUE", `read "a", b`: `read "a", b`, "": "",
	} {
		var out bytes.Buffer
		if err := summarize(campaign.History{{Status: campaign.Frozen, Message: text}}).WriteRuns(&out); err != nil {
			t.Fatal(err)
		}
		rows, err := csv.NewReader(&out).ReadAll()
		if err != nil || len(rows) != 2 || rows[1][0] != "'=task" || rows[1][slices.Index(rows[0], "message")] != want {
			t.Errorf("%q gives %q, %v", text, rows, err)
		}
	}
}

func TestThePageEscapesAndLinks(t *testing.T) {
	var out strings.Builder
	s := summarize(
		campaign.History{{Status: campaign.Frozen, Message: "<script>\u202e", Rules: []string{"canary-read"}, FirstFinding: new(0.0), Evidence: "/lab/a b#1"}},
		campaign.History{{Status: campaign.Failed, Evidence: "javascript:void(0)"}}, nil,
	)
	if err := s.WritePage(&out); err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]bool{"<script": false, "\u202e": false, "javascript:": false, "ZgotmplZ": false, "NaN": false, `href="file:///lab/a%20b%231/"`: true, "<circle": true} {
		if strings.Contains(out.String(), text) != want {
			t.Errorf("has %q: %v", text, !want)
		}
	}
	if err := summarize(nil).WritePage(&out); err != nil {
		t.Errorf("with no run: %v", err)
	}
}
