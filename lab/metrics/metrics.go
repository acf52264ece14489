// Package metrics is what `amberlab serve` tells Prometheus.
//
// Names and labels are a promise to users. Every label's values come from a
// fixed list, from the operator's own configuration, or from a list with a limit:
// neither a guest nor a client can make series without bound.
package metrics

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"amberlab/monitor/event"
)

const (
	// maxRules is how many rules beyond the pack's get a label of their own.
	maxRules = 100
	// other stands for every value beyond a label's list. No rule can have this name.
	other = "_other"
)

var (
	outcomes = []event.Outcome{event.OutcomeCompleted, event.OutcomeError, event.OutcomeFrozen, event.OutcomeTimeout, event.OutcomeIncomplete}
	actions  = []event.Action{event.ActionLog, event.ActionAlert, event.ActionDeny, event.ActionFreeze}
)

// Metrics is safe for concurrent use, but for Take, which is for one goroutine.
type Metrics struct {
	registry *prometheus.Registry

	runs, findings, events, gaps, lost, requests *prometheus.CounterVec
	latency                                      *prometheus.HistogramVec
	toPause                                      prometheus.Histogram

	// rules have labels of their own, and there is room for spare more.
	rules map[string]bool
	spare int
	// freezing holds the time of each live run's first finding that freezes.
	freezing map[string]time.Time
}

// New takes the action of each rule of the pack, by its id.
func New(pack map[string]event.Action, probes Probes) *Metrics {
	m := &Metrics{registry: prometheus.NewRegistry(), rules: map[string]bool{}, spare: maxRules, freezing: map[string]time.Time{}}
	m.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), &collector{probes})
	with := promauto.With(m.registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return with.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	m.runs = counter("amberlab_runs_total", "Runs that have ended.", "outcome")
	m.findings = counter("amberlab_findings_total", "Findings.", "rule", "action")
	m.events = counter("amberlab_events_total", "Events in the runs' journals.", "source")
	m.gaps = counter("amberlab_gaps_total", "Places where a journal says that it lacks something.", "source")
	m.lost = counter("amberlab_lost_events_total", "Events that were lost, in the gaps whose size is known.", "source")
	m.requests = counter("amberlab_http_requests_total", "HTTP requests that have been answered.", "route", "code")
	m.latency = with.NewHistogramVec(prometheus.HistogramOpts{
		Name: "amberlab_http_request_duration_seconds", Help: "Time to the end of an answer, which for a stream is its whole life.",
		Buckets: []float64{.005, .025, .1, .25, 1, 2.5, 10, 60},
	}, []string{"route"})
	m.toPause = with.NewHistogram(prometheus.HistogramOpts{
		Name: "amberlab_finding_to_pause_seconds", Help: "Time from a finding that freezes to the record that the vCPUs are stopped.",
		Buckets: []float64{.001, .0025, .005, .01, .025, .05, .1, .25, 1, 2.5, 10},
	})

	// A series that first appears at 1 shows no increase, so these start at 0.
	for _, outcome := range outcomes {
		m.runs.WithLabelValues(string(outcome))
	}
	for _, source := range event.Sources {
		for _, counter := range []*prometheus.CounterVec{m.events, m.gaps, m.lost} {
			counter.WithLabelValues(string(source))
		}
	}
	for rule, action := range pack {
		m.rules[rule] = true
		m.findings.WithLabelValues(rule, oneOf(actions, action))
	}
	return m
}

// Handler answers a scrape. It asks for no key.
func (m *Metrics) Handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{MaxRequestsInFlight: 8})
}

// Take is a feed.Visit.
func (m *Metrics) Take(run *event.Run, e *event.Event) {
	source := oneOf(event.Sources, e.Source)
	m.events.WithLabelValues(source).Inc()
	found, freezing := m.freezing[run.ID]
	switch {
	case e.Kind == event.KindLoss:
		m.gaps.WithLabelValues(source).Inc()
		m.lost.WithLabelValues(source).Add(float64(e.Count))
	case e.Source != event.SourceLab:
	case e.Kind == event.KindFinding && e.Finding != nil:
		m.findings.WithLabelValues(m.rule(e.Finding.Rule), oneOf(actions, e.Finding.Action)).Inc()
		if e.Finding.Action == event.ActionFreeze && !freezing {
			m.freezing[run.ID] = e.Time
		}
	case e.Kind == event.KindPause && freezing:
		m.toPause.Observe(e.Time.Sub(found).Seconds())
	case e.Kind == event.KindRunEnd:
		m.runs.WithLabelValues(oneOf(outcomes, run.Outcome)).Inc()
		delete(m.freezing, run.ID)
	}
}

// Observe counts a request. Its route is the server's own pattern, never the path, or is empty if none matched.
func (m *Metrics) Observe(route string, status int, took time.Duration) {
	route = cmp.Or(route, other)
	m.requests.WithLabelValues(route, strconv.Itoa(status)).Inc()
	m.latency.WithLabelValues(route).Observe(took.Seconds())
}

// rule bounds a label that scenarios choose.
func (m *Metrics) rule(id string) string {
	if !m.rules[id] {
		if m.spare == 0 {
			return other
		}
		m.rules[id] = true
		m.spare--
	}
	return id
}

func oneOf[T ~string](known []T, value T) string {
	if slices.Contains(known, value) {
		return string(value)
	}
	return other
}
