package metrics

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"amberlab/lab/alerts"
	"amberlab/monitor/event"
)

func sample(lagErr error) *Metrics {
	return New(map[string]event.Action{"canary-read": event.ActionFreeze, "network-scan": event.ActionAlert}, Probes{
		LiveRuns:        func() (float64, error) { return 2, nil },
		FreeBytes:       func() (float64, error) { return 4096, nil },
		IndexLagSeconds: func() (float64, error) { return 1.5, lagErr },
		Alerts: func() []alerts.Stats {
			return []alerts.Stats{{Receiver: "a", Delivered: 1, Failed: 2, Dropped: 3, Suppressed: 4, Pending: 5}}
		},
	})
}

func finding(rule string, action event.Action, at time.Time) *event.Event {
	return &event.Event{Source: event.SourceLab, Kind: event.KindFinding, Time: at, Finding: &event.Finding{Rule: rule, Action: action}}
}

func scrape(t *testing.T, m *Metrics, lines ...string) string {
	t.Helper()
	answer := httptest.NewRecorder()
	m.Handler().ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for _, line := range lines {
		if !strings.Contains(answer.Body.String(), "\n"+line+"\n") {
			t.Errorf("the scrape lacks %s", line)
		}
	}
	return answer.Body.String()
}

func TestARunIsCountedAndTheNamesPassTheLinter(t *testing.T) {
	m, run, began := sample(nil), &event.Run{ID: "r", Outcome: event.OutcomeFrozen}, time.Now()
	for _, e := range []*event.Event{
		{Source: event.SourceGuest, Kind: event.KindExec},
		{Source: event.SourceGuest, Kind: event.KindLoss, Count: 7},
		{Source: event.SourceGuest, Kind: event.KindRunEnd},
		finding("canary-read", event.ActionFreeze, began),
		finding("own-rule", event.ActionFreeze, began.Add(time.Millisecond)),
		{Source: event.SourceLab, Kind: event.KindPause, Time: began.Add(4 * time.Millisecond)},
		{Source: event.SourceLab, Kind: event.KindRunEnd},
	} {
		m.Take(run, e)
	}
	m.Take(&event.Run{ID: "by an operator"}, &event.Event{Source: event.SourceLab, Kind: event.KindPause, Time: began})
	m.Observe("GET /api/v1/runs/{id}", http.StatusOK, time.Second)
	m.Observe("", http.StatusNotFound, 0)
	scrape(t, m,
		`amberlab_runs_total{outcome="frozen"} 1`, `amberlab_runs_total{outcome="error"} 0`, `amberlab_live_runs 2`,
		`amberlab_findings_total{action="freeze",rule="canary-read"} 1`, `amberlab_findings_total{action="freeze",rule="own-rule"} 1`,
		`amberlab_findings_total{action="alert",rule="network-scan"} 0`,
		`amberlab_events_total{source="guest"} 3`, `amberlab_gaps_total{source="guest"} 1`, `amberlab_lost_events_total{source="guest"} 7`,
		`amberlab_finding_to_pause_seconds_sum 0.004`, `amberlab_finding_to_pause_seconds_count 1`,
		`amberlab_index_lag_seconds 1.5`, `amberlab_home_free_bytes 4096`,
		`amberlab_http_requests_total{code="200",route="GET /api/v1/runs/{id}"} 1`, `amberlab_http_requests_total{code="404",route="_other"} 1`,
		`amberlab_webhook_attempts_total{receiver="a",result="delivered"} 1`, `amberlab_webhook_attempts_total{receiver="a",result="failed"} 2`,
		`amberlab_webhook_dropped_total{reason="undeliverable",receiver="a"} 3`, `amberlab_webhook_dropped_total{reason="per_run",receiver="a"} 4`,
		`amberlab_webhook_pending{receiver="a"} 5`)
	if len(m.freezing) > 0 {
		t.Errorf("it still remembers %v", m.freezing)
	}
	if problems, err := testutil.GatherAndLint(m.registry); err != nil || len(problems) > 0 {
		t.Errorf("the linter says %v, %v", problems, err)
	}

	manual, err1 := os.ReadFile("../../docs/metrics.md")
	families, err2 := m.registry.Gather()
	if err := errors.Join(err1, err2); err != nil {
		t.Fatal(err)
	}
	for _, family := range families {
		if name := family.GetName(); strings.HasPrefix(name, "amberlab_") && !strings.Contains(string(manual), "`"+name+"`") {
			t.Errorf("docs/metrics.md lacks %s", name)
		}
	}
}

func TestLabelsAreBounded(t *testing.T) {
	m := sample(nil)
	for i := range 1000 {
		name := fmt.Sprint("name-", i)
		run := &event.Run{ID: name, Scenario: name, Outcome: event.Outcome(name)}
		m.Take(run, finding(name, event.Action(name), time.Time{}))
		m.Take(run, &event.Event{Source: event.Source(name), Kind: event.KindLoss, Detail: name})
		m.Take(run, &event.Event{Source: event.SourceLab, Kind: event.KindRunEnd})
	}
	m.Take(&event.Run{}, finding("canary-read", event.ActionFreeze, time.Time{}))
	text := scrape(t, m, `amberlab_findings_total{action="_other",rule="_other"} 900`, `amberlab_findings_total{action="freeze",rule="canary-read"} 1`)
	if n := strings.Count(text, "name-"); n != maxRules {
		t.Errorf("%d labels came from the runs", n)
	}
}

func TestAFailedProbeGivesNoReading(t *testing.T) {
	text := scrape(t, sample(errors.New("down")), `amberlab_probe_success{probe="index"} 0`, `amberlab_probe_success{probe="disk"} 1`)
	if strings.Contains(text, "amberlab_index_lag_seconds") {
		t.Error("it gave a lag")
	}
}
