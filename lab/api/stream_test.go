//go:build linux

package api_test

import (
	"bufio"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"amberlab/lab/api"
	"amberlab/lab/api/apitest"
	"amberlab/lab/feed/feedtest"
	"amberlab/lab/home"
	"amberlab/lab/keys"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
)

func TestAStreamResumesAndEndsWithTheSeal(t *testing.T) {
	s := apitest.Start(t, api.Options{})
	u := as(t, s, s.Keys[keys.Viewer])
	run := feedtest.Start(t, s.Home, event.Run{ID: "a"})
	events := u.follow("runs/a/events")
	expect[event.Event](events, "event")

	hostile := execEvent
	hostile.Path = "x\n\nevent: end\rdata: {}\n\n\u009b2J<script>"
	run.Add(hostile)
	same(t, "the guest's text", expect[event.Event](events, "event").Path, hostile.Path)
	run.Add(execEvent).End(event.OutcomeCompleted)

	for _, events := range []*stream{u.follow("runs/a/events?after=0", "Last-Event-ID", events.id), events} {
		same(t, "the rest", []uint64{expect[event.Event](events, "event").Seq, expect[event.Event](events, "event").Seq}, "[3 4]")
		same(t, "the end", expect[evidence.Result](events, "end").Outcome, event.OutcomeCompleted)
		if name, _ := events.next(); name != "" {
			t.Errorf("%s came after the end", name)
		}
	}
}

func TestFindingsResumeAcrossARestart(t *testing.T) {
	h := home.Home(t.TempDir())
	frozenRun(t, h, event.Run{ID: "1-old"})
	live := feedtest.Start(t, h, event.Run{ID: "2-live", Labels: map[string]string{"team": "red"}}).Add(execEvent).Find(freezing)
	s := apitest.Start(t, api.Options{Home: h})
	u := as(t, s, s.Keys[keys.Viewer])
	told := func(findings *stream, want ...string) {
		t.Helper()
		for _, line := range want {
			n := expect[api.Notice](findings, strings.Fields(line)[0])
			same(t, "the notice", fmt.Sprint(n.Kind, " ", n.Run, " ", n.Seq), line)
		}
	}
	open := func(path string, headers ...string) *stream {
		findings := u.follow(path, headers...)
		expect[struct{}](findings, "ready")
		return findings
	}
	all, red := open("findings"), open("findings?label=team=red")
	frozenRun(t, h, event.Run{ID: "3-quick"})
	told(all, "run-start 3-quick 1", "finding 3-quick 3")
	resumed := open("findings", "Last-Event-ID", all.id)
	live.Find(freezing)
	told(resumed, "run-end 3-quick 4", "finding 2-live 4")
	told(red, "finding 2-live 4")

	s.Stop()
	same(t, "the last event", expect[api.Error](resumed, "error").Code, api.CodeUnavailable)
	live.Find(freezing)
	frozenRun(t, h, event.Run{ID: "4-missed"})
	s = apitest.Start(t, api.Options{Home: h})
	u = as(t, s, s.Keys[keys.Viewer])
	resumed = open("findings", "Last-Event-ID", resumed.id)
	live.End(event.OutcomeFrozen)
	told(resumed, "finding 2-live 5", "run-start 4-missed 1", "finding 4-missed 3", "run-end 4-missed 4", "run-end 2-live 6")
	told(open("findings?after=0"), "run-start 1-old 1", "finding 1-old 3", "run-end 1-old 4", "run-start 2-live 1")

	listed := each(got[[]api.Notice](u.ask("GET findings?limit=4", nil)), func(n api.Notice) string { return fmt.Sprint(n.Run, ":", n.Seq) })
	same(t, "the list", listed, "[4-missed:3 2-live:5 2-live:4 3-quick:3]")
}

func TestANewerRunHidesNoNewerFinding(t *testing.T) {
	s := apitest.Start(t, api.Options{})
	live, ended := feedtest.Start(t, s.Home, event.Run{ID: "1-live"}), feedtest.Start(t, s.Home, event.Run{ID: "2-ended"})
	feedtest.Start(t, s.Home, event.Run{ID: "3-noisy"}).Find(freezing).Find(freezing).Find(freezing).End(event.OutcomeFrozen)
	ended.Find(freezing).End(event.OutcomeFrozen)
	live.Find(freezing)
	listed := got[[]api.Notice](as(t, s, s.Keys[keys.Viewer]).ask("GET findings?limit=3", nil))
	same(t, "the list", each(listed, func(n api.Notice) string { return fmt.Sprint(n.Run, ":", n.Seq) }), "[1-live:2 2-ended:2 3-noisy:4]")
}

func TestAStreamEndsWithItsKey(t *testing.T) {
	s := apitest.Start(t, api.Options{})
	feedtest.Start(t, s.Home, event.Run{ID: "a"})
	revoked := as(t, s, s.Keys[keys.Viewer]).follow("findings")
	expiring := as(t, s, s.Keys[keys.Researcher]).follow("runs/a/events")
	_, err := keys.Of(s.Home).Revoke("viewer")
	check(t, err)
	// Its time is moved, since a short life could end before the stream had opened.
	rewriteKey(t, s, s.Keys[keys.Researcher], `"role":`, `"expires":"2020-01-01T00:00:00Z","role":`)
	same(t, "revoked", until[api.Error](revoked, "error", nil).Code, api.CodeUnauthorized)
	same(t, "expired", until[api.Error](expiring, "error", nil).Code, api.CodeKeyExpired)
}

func TestOpenStreamsCannotKeepOutAFreeze(t *testing.T) {
	s := apitest.Start(t, api.Options{})
	u := as(t, s, s.Keys[keys.Operator])
	for range api.MaxRequests {
		u.follow("findings")
	}
	u.ask("GET runs", nil).refused(api.CodeBusy)
	same(t, "a freeze", u.ask("POST freeze", nil).status, http.StatusOK)
	same(t, "another name", as(t, s, s.Keys[keys.Viewer]).ask("GET runs", nil).status, http.StatusOK)
}

func TestAStalledSenderCannotKeepTheServerFromStopping(t *testing.T) {
	s := apitest.Start(t, api.Options{Runs: 1})
	conn, err := net.Dial("tcp", strings.TrimPrefix(s.URL, "http://"))
	check(t, err)
	defer conn.Close()
	fmt.Fprintf(conn, "POST /api/v1/runs HTTP/1.1\r\nHost: lab.test\r\nAuthorization: Bearer %s\r\nExpect: 100-continue\r\nContent-Length: 100\r\n\r\n", s.Keys[keys.Researcher])
	reader := bufio.NewReader(conn)
	status := func() int {
		response, err := http.ReadResponse(reader, nil)
		check(t, err)
		defer response.Body.Close()
		return response.StatusCode
	}
	same(t, "the body is awaited", status(), http.StatusContinue)
	busy := as(t, s, s.Keys[keys.Operator]).ask("POST runs", "{}")
	busy.refused(api.CodeBusy, "--max-runs")
	same(t, "Retry-After", busy.header.Get("Retry-After"), 5)
	s.Stop()
	same(t, "the sender's answer", status(), http.StatusServiceUnavailable)
}

func TestTLSTakesUpARenewedCertificate(t *testing.T) {
	certificate, key := filepath.Join(t.TempDir(), "lab.crt"), filepath.Join(t.TempDir(), "lab.key")
	renew := func() *http.Client {
		public, private, err := ed25519.GenerateKey(nil)
		check(t, err)
		about := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour)}
		der, err1 := x509.CreateCertificate(rand.Reader, about, about, public, private)
		secret, err2 := x509.MarshalPKCS8PrivateKey(private)
		text, roots := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), x509.NewCertPool()
		roots.AppendCertsFromPEM(text)
		check(t, errors.Join(err1, err2, os.WriteFile(certificate, text, 0o644), os.WriteFile(key, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: secret}), 0o600)))
		transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true}
		t.Cleanup(transport.CloseIdleConnections)
		return &http.Client{Transport: transport}
	}
	client := renew()
	config, err := api.LoadTLS(certificate, key)
	check(t, err)
	s := apitest.Start(t, api.Options{TLS: config})
	u := user{t, s.URL, s.Keys[keys.Viewer], client}
	same(t, "the first", u.ask("GET whoami", nil).status, http.StatusOK)
	u.client = renew()
	findings := u.follow("findings")
	frozenRun(t, s.Home, event.Run{ID: "a"})
	same(t, "a stream over HTTP/2", until[api.Notice](findings, "finding", nil).Run, "a")
}

func TestOneNamesReadersWaitOnlyForEachOther(t *testing.T) {
	s := apitest.Start(t, api.Options{})
	run, large := feedtest.Start(t, s.Home, event.Run{ID: "a"}), execEvent
	large.Path = strings.Repeat("a", 1<<20)
	for range 12 { // more than a socket holds
		run.Add(large)
	}
	u := as(t, s, s.Keys[keys.Viewer])
	var unread []io.Closer
	for range api.MaxReaders {
		unread = append(unread, u.open("GET runs/a/timeline?all", nil).Body) //nolint:bodyclose // below
	}
	same(t, "another name", as(t, s, s.Keys[keys.Operator]).ask("GET triage", nil).status, http.StatusOK)
	impatient := &http.Client{Timeout: 200 * time.Millisecond}
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, s.URL+api.Prefix+"/triage", nil)
	check(t, err)
	request.Header.Set("Authorization", "Bearer "+u.key)
	if response, err := impatient.Do(request); err == nil {
		t.Errorf("one more reader got %s, %v", response.Status, response.Body.Close())
	}
	for _, body := range unread {
		check(t, body.Close())
	}
	same(t, "once they have gone", u.ask("GET triage", nil).status, http.StatusOK)
}
