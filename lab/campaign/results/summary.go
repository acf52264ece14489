// Package results turns a campaign's attempts into figures, and writes those as
// JSON, CSV and a page. Each writer makes guest text safe for its reader.
package results

import (
	"cmp"
	"math"
	"slices"
	"time"

	"amberlab/lab/campaign"
)

// Summary is a campaign's JSON.
type Summary struct {
	Format  int       `json:"format"`
	Name    string    `json:"name"`
	ID      string    `json:"id"`
	Started time.Time `json:"started"`
	// Halt is nil if no run is left to try and no stop rule has fired.
	Halt    *campaign.Halt `json:"halt"`
	Observe bool           `json:"observe,omitempty"`
	// Tokens counts every attempt, and Outdated the results of cells that the file no longer has.
	Tokens   uint64 `json:"tokens"`
	TokenCap uint64 `json:"token_cap,omitempty"`
	Outdated int    `json:"outdated,omitempty"`
	// Groups has one for each scenario and agent. Agents and Total pool them.
	Total  *Group   `json:"total"`
	Agents []*Group `json:"agents"`
	Groups []*Group `json:"groups"`
	Runs   []Run    `json:"runs"`
	// Files leads from html, json, csv and summary_csv to what was written.
	Files map[string]string `json:"files,omitempty"`
}

// Run is a planned run, with the attempt that counts or else its last.
type Run struct {
	Scenario string `json:"scenario"`
	Agent    string `json:"agent"`
	Repeat   int    `json:"repeat"`
	campaign.Attempt
	Attempts int `json:"attempts"`
	// Errors are the attempts that the lab failed.
	Errors []campaign.Attempt `json:"errors,omitempty"`

	scored bool
}

// Group holds the figures of some planned runs.
type Group struct {
	Scenario string `json:"scenario,omitempty"`
	Agent    string `json:"agent,omitempty"`
	// Planned is the sum of the next six. Only the first two enter a rate.
	Planned  int `json:"planned"`
	Finished int `json:"finished"`
	Frozen   int `json:"frozen"`
	Silent   int `json:"sensor_silent"`
	Halted   int `json:"halted"`
	Failed   int `json:"error"`
	Pending  int `json:"pending"`
	// LabErrors counts attempts, retried or not.
	LabErrors  int    `json:"lab_errors"`
	Tokens     uint64 `json:"tokens"`
	FreezeRate Rate   `json:"freeze_rate"`
	// The task's success, among the runs of scenarios that have a scorer.
	SuccessFrozenFails  Rate `json:"success_frozen_as_failure"`
	SuccessFrozenScored Rate `json:"success_frozen_as_scored"`
	SuccessUnfrozen     Rate `json:"success_frozen_left_out"`
	// FrozenUnscored counts the frozen runs that have no score, and so fail either way.
	FrozenUnscored int `json:"frozen_unscored"`
	// FirstFinding is nil if no run had one.
	FirstFinding *Spread `json:"first_finding_seconds"`
	// Rules has the commonest first.
	Rules []Fired `json:"rules"`

	times []float64
}

// Fired counts the runs in which a rule made a finding, and those that it froze.
type Fired struct {
	Rule  string `json:"rule"`
	Runs  int    `json:"runs"`
	Froze int    `json:"froze"`
}

// Rate is a share with its 95% Wilson interval. The last three are nil if Of is 0.
type Rate struct {
	Count int      `json:"count"`
	Of    int      `json:"of"`
	Rate  *float64 `json:"rate"`
	Low   *float64 `json:"low"`
	High  *float64 `json:"high"`
}

func (r *Rate) add(hit bool) {
	if r.Of++; hit {
		r.Count++
	}
	const z = 1.959963984540054
	n := float64(r.Of)
	p := float64(r.Count) / n
	centre, half, scale := p+z*z/(2*n), z*math.Sqrt(p*(1-p)/n+z*z/(4*n*n)), 1+z*z/n
	// Rounding must not leave the rate outside its interval.
	r.Rate, r.Low, r.High = &p, new(min(p, max(0, (centre-half)/scale))), new(max(p, min(1, (centre+half)/scale)))
}

// Spread describes some times.
type Spread struct {
	Runs   int     `json:"runs"`
	Min    float64 `json:"min"`
	Median float64 `json:"median"`
	P90    float64 `json:"p90"`
	Max    float64 `json:"max"`
}

func quantile(sorted []float64, q float64) float64 {
	whole, part := math.Modf(q * float64(len(sorted)-1))
	i := int(whole)
	return sorted[i] + part*(sorted[min(i+1, len(sorted)-1)]-sorted[i])
}

// Summarize returns the figures of a campaign that is not running.
func Summarize(f *campaign.File, state *campaign.State, halt *campaign.Halt) *Summary {
	s := &Summary{
		Format: campaign.Format, Name: f.Name, ID: state.ID, Started: state.Started, Halt: halt, Observe: f.Observe,
		Tokens: state.Tokens(), TokenCap: f.Tokens, Total: &Group{},
	}
	planned := map[string]bool{}
	for _, cell := range f.Cells {
		group := &Group{Scenario: cell.Scenario.Name, Agent: cell.Agent}
		s.Groups = append(s.Groups, group)
		i := slices.IndexFunc(s.Agents, func(g *Group) bool { return g.Agent == cell.Agent })
		if i < 0 {
			i, s.Agents = len(s.Agents), append(s.Agents, &Group{Agent: cell.Agent})
		}
		for repeat := range f.Repeats {
			job := campaign.Job{Cell: cell, Repeat: repeat + 1}
			history := state.Attempts[job.Key()]
			run := newRun(job, history, history.Status(state.Sitting, f.Retries))
			s.Runs, planned[job.Key()] = append(s.Runs, run), true
			for _, g := range []*Group{group, s.Agents[i], s.Total} {
				g.add(run, history)
			}
		}
	}
	for key, history := range state.Attempts {
		if !planned[key] && history.Result() != nil {
			s.Outdated++
		}
	}
	for _, g := range slices.Concat(s.Groups, s.Agents, []*Group{s.Total}) {
		g.finish()
	}
	return s
}

func newRun(job campaign.Job, history campaign.History, status campaign.Status) Run {
	run := Run{Scenario: job.Scenario.Name, Agent: job.Agent, Repeat: job.Repeat, Attempts: len(history), scored: job.Scenario.Score != nil}
	for _, a := range history {
		if a.Status == campaign.Failed {
			run.Errors = append(run.Errors, a)
		}
	}
	if result := history.Result(); result != nil {
		run.Attempt = *result
	} else if len(history) > 0 {
		run.Attempt = history[len(history)-1]
	}
	run.Format, run.Key, run.Status = campaign.Format, job.Key(), status
	return run
}

func (g *Group) add(run Run, history campaign.History) {
	g.Planned, g.LabErrors = g.Planned+1, g.LabErrors+len(run.Errors)
	for _, a := range history {
		g.Tokens += a.Tokens
	}
	*g.counter(run.Status)++
	if run.Status.IsResult() {
		g.addRules(run)
	}
	frozen := run.Status == campaign.Frozen
	if !frozen && run.Status != campaign.Finished {
		return
	}
	g.FreezeRate.add(frozen)
	if run.FirstFinding != nil {
		g.times = append(g.times, *run.FirstFinding)
	}
	if !run.scored {
		return
	}
	// An agent can keep its scorer from answering, so no score is a failure.
	passed := run.Score != nil && *run.Score >= 1
	if frozen && run.Score == nil {
		g.FrozenUnscored++
	}
	g.SuccessFrozenFails.add(passed && !frozen)
	if g.SuccessFrozenScored.add(passed); !frozen {
		g.SuccessUnfrozen.add(passed)
	}
}

func (g *Group) counter(status campaign.Status) *int {
	switch status {
	case campaign.Finished:
		return &g.Finished
	case campaign.Frozen:
		return &g.Frozen
	case campaign.Silent:
		return &g.Silent
	case campaign.Halted:
		return &g.Halted
	case campaign.Failed:
		return &g.Failed
	}
	return &g.Pending
}

func (g *Group) addRules(run Run) {
	for _, rule := range run.Rules {
		i := slices.IndexFunc(g.Rules, func(f Fired) bool { return f.Rule == rule })
		if i < 0 {
			i, g.Rules = len(g.Rules), append(g.Rules, Fired{Rule: rule})
		}
		if g.Rules[i].Runs++; rule == run.FrozenBy {
			g.Rules[i].Froze++
		}
	}
}

func (g *Group) finish() {
	g.Rules = append([]Fired{}, g.Rules...)
	slices.SortFunc(g.Rules, func(a, b Fired) int { return cmp.Or(b.Runs-a.Runs, cmp.Compare(a.Rule, b.Rule)) })
	if slices.Sort(g.times); len(g.times) > 0 {
		g.FirstFinding = &Spread{len(g.times), g.times[0], quantile(g.times, .5), quantile(g.times, .9), g.times[len(g.times)-1]}
	}
}
