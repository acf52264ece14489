//go:build linux

package grafana

import (
	"cmp"
	"flag"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/grafana/grafana-plugin-sdk-go/backend"

	"amberlab/lab/api"
	"amberlab/lab/api/apitest"
	"amberlab/lab/home"
	"amberlab/lab/keys"
	"amberlab/lab/labtest"
	"amberlab/monitor/index/indextest"
)

var fleetEvents = flag.Int("events", 10_000_000, "the size of BenchmarkPanels' fleet")

// BenchmarkPanels times each query from the gRPC call to the decoded frame. A
// tenth of the events are in one run, which the dashboard for a run shows.
func BenchmarkPanels(b *testing.B) {
	const large = "large"
	h := home.Home(labtest.Dir(b))
	config := indextest.Config(b, string(h))
	server := apitest.Start(b, api.Options{Home: h, Index: config})
	indextest.WriteRun(b, config.Runs, large, 0, *fleetEvents/10)
	indextest.Fill(b, config, indextest.Fleet{Runs: 1000, Events: *fleetEvents - *fleetEvents/10})
	s := startPlugin(b).save(b, throughServe(b, server.URL, server.Keys[keys.Viewer]))
	b.Logf("%s events", rows(s.frame(b, query{SQL: "SELECT count() FROM events"}))[0])

	during := backend.TimeRange{From: time.Now().Add(-25 * time.Hour), To: time.Now().Add(time.Hour)}
	for _, name := range boardNames {
		b.Run(name, func(b *testing.B) {
			timePanels(b, s, name, view{map[string][]string{"run": {large}}, during},
				view{map[string][]string{"run": {large}, "label": {"team=red", "team=blue"}, "search": {"credentials"}}, during})
		})
	}
}

// timePanels takes the median of three for each query in each view.
func timePanels(b *testing.B, s source, name string, views ...view) {
	type timing struct {
		name string
		took time.Duration
	}
	var timings []timing
	for b.Loop() {
		for i, v := range views {
			for _, it := range s.items(b, name, v) {
				var trials []time.Duration
				for range 3 {
					start := time.Now()
					it.frame = s.frame(b, it.query)
					trials = append(trials, time.Since(start))
				}
				slices.Sort(trials)
				timings = append(timings, timing{it.name + strings.Repeat(", filtered", i), trials[1]})
			}
		}
	}
	slices.SortFunc(timings, func(x, y timing) int { return cmp.Compare(y.took, x.took) })
	for i, t := range timings {
		if t.took >= time.Second {
			b.Errorf("%s took %v, and may take 1s", t.name, t.took)
		} else if i < 3 {
			b.Logf("%s took %v", t.name, t.took.Round(time.Millisecond))
		}
	}
	b.ReportMetric(float64(len(timings)/len(views)/b.N), "queries")
	b.ReportMetric(float64(timings[len(timings)/2].took.Milliseconds()), "median-ms")
	b.ReportMetric(float64(timings[0].took.Milliseconds()), "slowest-ms")
}
