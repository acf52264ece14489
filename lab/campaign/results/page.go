package results

import (
	_ "embed" // for the page
	"fmt"
	"html/template"
	"io"
	"math"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"amberlab/lab/campaign"
	"amberlab/replay/report"
)

// Start is how every page begins.
const Start = "<!DOCTYPE html>\n<html lang=\"en\" data-format=\"amberlab-campaign\">\n"

//go:embed page.html
var pageSource string

const (
	// maxListed keeps the page of a large campaign quick to open. The CSV has every run.
	maxListed = 2000
	// maxDots is the most times that one row of a plot shows.
	maxDots = 200
)

// WritePage writes the report as one HTML page, which has no script and loads nothing.
func (s *Summary) WritePage(w io.Writer) error { return report.Render(w, Start, pageSource, page{s}) }

type page struct{ *Summary }

// across places a share of a plot's width, with room at both ends for a dot or a label.
func across(share float64) string { return fmt.Sprintf("%.2f%%", 4+92*share) }

type tick struct{ X, Label string }

// interval is a rate as it is drawn.
type interval struct {
	Rate
	X, From, To, Tone string
}

func (page) Interval(r Rate, tone string) interval {
	if r.Of == 0 {
		return interval{}
	}
	return interval{r, across(*r.Rate), across(*r.Low), across(*r.High), tone}
}

func (interval) Grid() []tick { return page{}.Shares() }

func (page) Shares() (ticks []tick) {
	for i := range 5 {
		ticks = append(ticks, tick{across(float64(i) / 4), fmt.Sprint(25*i, "%")})
	}
	return ticks
}

// timeStep is a round fourth of the time axis.
func (p page) timeStep() float64 {
	least := max(p.Total.FirstFinding.Max, .004) / 4
	unit := math.Pow(10, math.Floor(math.Log10(least)))
	steps := []float64{1, 1.5, 2, 2.5, 5, 10, 20}
	return unit * steps[slices.IndexFunc(steps, func(step float64) bool { return step*unit >= least })]
}

func (p page) Times() (ticks []tick) {
	for i := range 5 {
		ticks = append(ticks, tick{across(float64(i) / 4), fmt.Sprintf("%.5gs", float64(i)*p.timeStep())})
	}
	return ticks
}

func (p page) At(seconds float64) string { return across(seconds / (4 * p.timeStep())) }

func (p page) Dots(g *Group) (xs []string) {
	n := min(len(g.times), maxDots)
	for i := range n {
		xs = append(xs, p.At(g.times[i*(len(g.times)-1)/max(n-1, 1)]))
	}
	return xs
}

// Bar is a count's width beside that of the commonest rule.
func (p page) Bar(runs int) string {
	return fmt.Sprintf("%.2f%%", 100*float64(runs)/float64(p.Total.Rules[0].Runs))
}

// Listed returns the runs that were tried, those that most need a look first.
func (p page) Listed() []Run {
	order := []campaign.Status{campaign.Frozen, campaign.Silent, campaign.Halted, campaign.Failed, campaign.Finished, campaign.Running, campaign.Pending}
	runs := slices.DeleteFunc(slices.Clone(p.Runs), func(r Run) bool { return r.Attempts == 0 })
	slices.SortStableFunc(runs, func(a, b Run) int { return slices.Index(order, a.Status) - slices.Index(order, b.Status) })
	return runs[:min(len(runs), maxListed)]
}

// Errors returns the attempts that the lab failed, each as a run.
func (p page) Errors() (runs []Run) {
	for _, r := range p.Runs {
		for _, a := range r.Errors {
			r.Attempt = a
			runs = append(runs, r)
		}
	}
	return runs[:min(len(runs), maxListed)]
}

// Link leads to the run's evidence. An attempt may come from a bucket, so no other scheme is let through.
func (r Run) Link() template.URL {
	if filepath.IsAbs(r.Evidence) {
		return template.URL((&url.URL{Scheme: "file", Path: r.Evidence + "/"}).String())
	} else if strings.HasPrefix(r.Evidence, "https://") || strings.HasPrefix(r.Evidence, "http://") {
		return template.URL(r.Evidence)
	}
	return ""
}

// Scored is the score, or nothing.
func (r Run) Scored() string { return number(r.Score) }
