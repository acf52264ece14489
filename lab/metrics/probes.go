package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"amberlab/lab/alerts"
)

// Probes are asked at each scrape, and must answer soon. One that fails leaves
// its gauge out, so that no made-up value passes for a reading.
type Probes struct {
	LiveRuns, FreeBytes, IndexLagSeconds func() (float64, error)
	Alerts                               func() []alerts.Stats
}

var (
	liveRuns  = prometheus.NewDesc("amberlab_live_runs", "Runs that have not ended, of every process.", nil, nil)
	freeBytes = prometheus.NewDesc("amberlab_home_free_bytes", "Room left on the home's file system.", nil, nil)
	indexLag  = prometheus.NewDesc("amberlab_index_lag_seconds", "How far the index is behind the journals.", nil, nil)
	probeUp   = prometheus.NewDesc("amberlab_probe_success", "Whether a gauge could be read at this scrape.", []string{"probe"}, nil)

	attempts  = prometheus.NewDesc("amberlab_webhook_attempts_total", "Attempts to deliver an alert.", []string{"receiver", "result"}, nil)
	discarded = prometheus.NewDesc("amberlab_webhook_dropped_total", "Alerts that will not be delivered.", []string{"receiver", "reason"}, nil)
	pending   = prometheus.NewDesc("amberlab_webhook_pending", "Alerts that wait to be delivered.", []string{"receiver"}, nil)
)

type collector struct{ Probes }

func (c *collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{liveRuns, freeBytes, indexLag, probeUp, attempts, discarded, pending} {
		out <- desc
	}
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	gauge := func(probe string, desc *prometheus.Desc, read func() (float64, error)) {
		var up float64
		if value, err := read(); err == nil {
			up = 1
			out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value)
		}
		out <- prometheus.MustNewConstMetric(probeUp, prometheus.GaugeValue, up, probe)
	}
	gauge("runs", liveRuns, c.LiveRuns)
	gauge("disk", freeBytes, c.FreeBytes)
	gauge("index", indexLag, c.IndexLagSeconds)
	for _, s := range c.Alerts() {
		count := func(desc *prometheus.Desc, label string, n int) {
			out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(n), s.Receiver, label)
		}
		count(attempts, "delivered", s.Delivered)
		count(attempts, "failed", s.Failed)
		count(discarded, "undeliverable", s.Dropped)
		count(discarded, "per_run", s.Suppressed)
		out <- prometheus.MustNewConstMetric(pending, prometheus.GaugeValue, float64(s.Pending), s.Receiver)
	}
}
