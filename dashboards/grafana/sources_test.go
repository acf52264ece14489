//go:build linux

package grafana

import (
	"encoding/pem"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/grafana/grafana-plugin-sdk-go/backend"

	"amberlab/lab/labtest"
	"amberlab/monitor/event"
	"amberlab/monitor/index"
	"amberlab/monitor/index/indextest"
	"amberlab/monitor/journal"
)

// testSource holds both sources to the same frames.
func testSource(t *testing.T, s source, l *lab) {
	l.add(t, "tamper")
	if ok, message := s.health(t); !ok || !strings.HasSuffix(message, "answers. Runs: 1.") {
		t.Fatalf("the health check says %v: %s", ok, message)
	}
	if !t.Run("live", func(t *testing.T) { testLive(t, s, l) }) {
		return
	}
	t.Run("dashboards", func(t *testing.T) { testBoards(t, s) })
	t.Run("queries", func(t *testing.T) { testQueries(t, s) })
	t.Run("what the recorded runs lack", func(t *testing.T) { testTroubledRun(t, s, l) })
}

// testTroubledRun constructs a run that is still going, and whose witnesses have failed.
func testTroubledRun(t *testing.T, s source, l *lab) {
	// This range ends before the run begins, so the stream has to move it on.
	lately := backend.TimeRange{From: time.Now().Add(-time.Hour), To: time.Now()}
	alarms := s.frame(t, s.panel(t, "health", "The lab's own alarms", view{labelled("team=troubled"), lately}))

	run := &event.Run{ID: "troubled", Labels: map[string]string{"team": "troubled"}}
	folder := filepath.Join(l.home.Runs(), run.ID)
	labtest.Check(t, os.Mkdir(folder, 0o755))
	w, err := journal.Create(filepath.Join(folder, journal.FileName))
	labtest.Check(t, err)
	labtest.Check(t, w.Append(&event.Event{Source: event.SourceLab, Kind: event.KindRunStart, Run: run}))
	for i, kind := range []event.Kind{event.KindSilence, event.KindMismatch, event.KindAnomaly, event.KindLoss} {
		for range i + 1 {
			labtest.Check(t, w.Append(&event.Event{Source: event.SourceLab, Kind: kind, Count: 10, Detail: "why"}))
		}
	}
	labtest.Check(t, w.Close())
	l.add(t)
	s.receive(t, alarms, "anomaly", "anomaly", "anomaly", "loss", "loss", "loss", "loss", "mismatch", "mismatch", "silence")
	expect(t, s.open(t, view{labelled("team=troubled"), untilNow()}, "fleet", "health"), map[string]string{
		"fleet: Running": "1", "health: Sensor silences": "1", "health: Witness mismatches": "2", "health: VMM anomalies": "3",
		"health: Losses": "troubled | lab | 40 | why",
	})
}

// with changes one setting. The key and the password are secrets.
func (s settings) with(name string, value any) settings {
	s = settings{maps.Clone(s.JSONData), maps.Clone(s.SecureJSONData)}
	if _, secret := s.SecureJSONData[name]; secret {
		s.SecureJSONData[name] = value.(string)
	} else {
		s.JSONData[name] = value
	}
	return s
}

// testFaults wants each phrase from the health check and from a query, and no secret in either.
func testFaults(t *testing.T, p *plugin, faults map[string]settings) {
	for want, faulty := range faults {
		s := p.save(t, faulty)
		ok, message := s.health(t)
		if ok || !strings.Contains(message, want) || strings.Contains(message, "hunter2") {
			t.Errorf("the health check says %v: %s, want %q", ok, message, want)
		}
		if r := s.try(t, query{SQL: "SELECT count() FROM runs"}); r.Error == nil || !strings.Contains(r.Error.Error(), want) {
			t.Errorf("a query gave %v, want %q", r.Error, want)
		}
	}
}

func TestThroughServe(t *testing.T) {
	p, l := startPlugin(t), newLab(t)
	key := l.run(t, "keys", "create", "--role", "viewer")
	address := l.serve(t)
	good := throughServe(t, address, key)
	testSource(t, p.save(t, good), l)

	target, err := url.Parse(address)
	labtest.Check(t, err)
	secure := httptest.NewTLSServer(http.StripPrefix("/lab", httputil.NewSingleHostReverseProxy(target)))
	defer secure.Close()
	ca := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw}))
	if ok, message := p.save(t, good.with("address", secure.URL+"/lab/").with("ca", ca)).health(t); !ok {
		t.Errorf("behind a proxy with TLS: %s", message)
	}

	released := make(chan struct{})
	stranger := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/silent") {
			<-released
		}
		http.Redirect(w, r, address+"/api/v1/query", http.StatusTemporaryRedirect)
	}))
	defer stranger.Close()
	defer close(released)
	testFaults(t, p, map[string]settings{
		"has no address":        good.with("address", ""),
		"is not a URL":          good.with("address", "hunter2@lab.test"),
		"holds credentials":     good.with("address", "http://me:hunter2@127.0.0.1"),
		"must start with http":  good.with("address", "clickhouse://127.0.0.1"),
		"is not a source":       good.with("source", "other"),
		"give 1 to 3600":        good.with("timeout", -1),
		"has no key":            good.with("key", ""),
		"401":                   good.with("key", "hunter2"),
		"check that it runs":    good.with("address", "http://127.0.0.1:1"),
		"unknown authority":     good.with("address", secure.URL),
		"paste it as PEM":       good.with("address", secure.URL).with("ca", "text"),
		"not as amberlab serve": good.with("address", stranger.URL),
		"no answer within 1s":   good.with("address", stranger.URL+"/silent").with("timeout", 1),
	})
}

func TestThroughAClickHouseServer(t *testing.T) {
	p := startPlugin(t)
	labtest.Loopback(t)
	server := indextest.Server(t)
	l := newLab(t, index.DSNVariable+"="+string(server.DSN))
	good := throughServer(t, server.ReadDSN)
	testFaults(t, p, map[string]settings{
		"runs":                good, // no indexer has made the tables yet
		"user and password":   good.with("password", "hunter2"),
		"native protocol":     good.with("address", "http://127.0.0.1:8123"),
		"holds credentials":   good.with("address", "clickhouse://127.0.0.1?password=hunter2"),
		"check that it is up": good.with("address", "clickhouse://127.0.0.1:1").with("password", "hunter2"),
	})
	testSource(t, p.save(t, good), l)

	// A user who could write is held to reading.
	r := p.save(t, throughServer(t, server.DSN)).try(t, query{SQL: "WITH 1 AS one INSERT INTO heartbeats (live_runs) SELECT one"})
	if r.Error == nil || !strings.Contains(r.Error.Error(), "readonly") {
		t.Errorf("an insert gave %v", r.Error)
	}
}
