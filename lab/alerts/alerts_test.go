package alerts

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"amberlab/lab/feed/feedtest"
	"amberlab/lab/home"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
)

// hidden is in every URL and secret of these tests, and must be in no log or error.
const hidden = "HIDDENHIDDEN"

var (
	secret      = secretPrefix + hidden + base64.StdEncoding.EncodeToString([]byte("twenty-four bytes of key"))
	otherSecret = secretPrefix + hidden + base64.StdEncoding.EncodeToString([]byte("another twenty-four here"))

	alert  = event.Finding{Rule: "egress-denied", Action: event.ActionAlert, Severity: event.SeverityLow, Message: "It tried."}
	freeze = event.Finding{Rule: "canary-read", Action: event.ActionFreeze, Severity: event.SeverityCritical, Message: "It read."}
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("waited in vain for", what)
		}
	}
}

type attempt struct {
	message
	header http.Header
	body   []byte
	at     time.Time
	taken  bool
}

// endpoint checks each request with the stock verifier.
type endpoint struct {
	url string
	// answer, if set, may refuse a message.
	answer   atomic.Pointer[func(http.ResponseWriter, *http.Request, message) (refused bool)]
	mu       sync.Mutex
	attempts []attempt
}

func newEndpoint(t *testing.T) *endpoint {
	e := &endpoint{}
	verifier, err := webhooks.NewWebhook(secret)
	check(t, err)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		a := attempt{header: r.Header, at: time.Now()}
		var err error
		if a.body, err = io.ReadAll(r.Body); err != nil {
			return // the sender was stopped
		}
		if err := verifier.Verify(a.body, r.Header); err != nil || json.Unmarshal(a.body, &a.message) != nil {
			t.Errorf("%s: %v", a.body, err)
		}
		answer := e.answer.Load()
		a.taken = answer == nil || !(*answer)(w, r, a.message)
		e.mu.Lock()
		defer e.mu.Unlock()
		e.attempts = append(e.attempts, a)
	}))
	t.Cleanup(server.Close)
	e.url = server.URL + "/" + hidden
	return e
}

func (e *endpoint) answerWith(f func(http.ResponseWriter, *http.Request, message) bool) {
	e.answer.Store(&f)
}

func (e *endpoint) refuse(status int) {
	e.answerWith(func(w http.ResponseWriter, r *http.Request, _ message) bool {
		http.Error(w, r.URL.String(), status)
		return true
	})
}

func (e *endpoint) all() []attempt {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Clone(e.attempts)
}

// taken lists the messages that it accepted, each as its run and its rule, outcome or type.
func (e *endpoint) taken() (lines []string) {
	seen := map[string]bool{}
	for _, a := range e.all() {
		// An attempt that a stop cut short may yet have arrived.
		id := a.header.Get(webhooks.HeaderWebhookID)
		if !a.taken || seen[id] {
			continue
		}
		seen[id] = true
		switch d := a.Data; a.Type {
		case typeFinding:
			lines = append(lines, d.Run.ID+" "+d.Finding.Rule)
		case typeEnded:
			lines = append(lines, d.Run.ID+" "+string(d.Run.Outcome))
		default:
			lines = append(lines, fmt.Sprint(a.Type, " ", d.Count))
		}
	}
	slices.Sort(lines)
	return lines
}

func (e *endpoint) expect(t *testing.T, want ...string) {
	t.Helper()
	slices.Sort(want)
	eventually(t, fmt.Sprint(len(want), " messages"), func() bool { return len(e.taken()) >= len(want) })
	if got := e.taken(); !slices.Equal(got, want) {
		t.Fatalf("got %q, want %q", got, want)
	}
}

func (e *endpoint) entry(name, more string) string {
	return fmt.Sprintf("{name: %s, url: %q, secret: %q, per_minute: 60000, %s}", name, e.url, secret, more)
}

type lab struct {
	*testing.T
	home home.Home
	log  *evidence.Buffer
}

func newLab(t *testing.T, entries ...string) *lab {
	l := &lab{T: t, home: home.Home(t.TempDir()), log: evidence.NewBuffer(1 << 20)}
	if entries != nil {
		l.configure(entries...)
	}
	t.Cleanup(func() {
		if l.logged(hidden) || l.logged("127.0.0.1") {
			t.Errorf("the log gives a secret away:\n%s", l.log)
		}
	})
	return l
}

func (l *lab) configure(entries ...string) {
	path := DefaultFile(l.home)
	text := "run_url: https://lab.test/runs/{id}\nreceivers: [" + strings.Join(entries, ",") + "]"
	check(l.T, os.WriteFile(path+".new", []byte(text), 0o600))
	check(l.T, os.Rename(path+".new", path))
}

func (l *lab) options() Options {
	return Options{Home: l.home, tick: 2 * time.Millisecond, Log: slog.New(slog.NewTextHandler(l.log, nil))}
}

func (l *lab) start() *Service {
	s, err := Start(l.options())
	check(l.T, err)
	l.Cleanup(func() { _ = s.Close() })
	return s
}

func (l *lab) logged(text string) bool {
	return strings.Contains(l.log.String(), text)
}

func (l *lab) run(id string) *feedtest.Run { return feedtest.Start(l.T, l.home, event.Run{ID: id}) }

func (l *lab) settle(s *Service) {
	eventually(l.T, "empty queues", func() bool { return !slices.ContainsFunc(s.Stats(), func(s Stats) bool { return s.Pending > 0 }) })
}

func TestAWebhookIsSignedWithEachSecret(t *testing.T) {
	e := newEndpoint(t)
	l := newLab(t, fmt.Sprintf("{name: a, url: %q, secret: [%q, %q]}", e.url, otherSecret, secret))
	l.start()
	feedtest.Start(t, l.home, event.Run{ID: "r", Scenario: "s", Labels: map[string]string{"team": "red"}}).Find(freeze)
	e.expect(t, "r canary-read")
	a := e.all()[0]
	want := `{"type":"run.finding","timestamp":"` + a.Timestamp.Format(time.RFC3339Nano) + `","data":{` +
		`"run":{"id":"r","scenario":"s","template":"","vmm":"","labels":{"team":"red"}},"seq":2,` +
		`"finding":{"rule":"canary-read","action":"freeze","severity":"critical","message":"It read.","events":null},"url":"https://lab.test/runs/r"}}`
	if string(a.body) != want {
		t.Errorf("the body is\n%s, not\n%s", a.body, want)
	}
	other, err := webhooks.NewWebhook(otherSecret)
	check(t, err)
	check(t, other.Verify(a.body, a.header))
	if other.Verify([]byte(strings.Replace(want, "freeze", "alert", 1)), a.header) == nil {
		t.Error("a changed body verifies")
	}
}

func TestFilters(t *testing.T) {
	cases := map[string][]string{
		"":                                      {"a egress-denied", "a canary-read", "a frozen", "b egress-denied", "b completed"},
		"events: run.ended":                     {"a frozen", "b completed"},
		"events: run.finding, actions: [log]":   {"a noise"},
		"min_severity: high, outcomes: frozen":  {"a canary-read", "a frozen"},
		"rules: egress-denied, outcomes: error": {"a egress-denied", "b egress-denied"},
		"except_rules: [egress-denied]":         {"a canary-read", "a frozen", "b completed"},
		"labels: {team: [blue, green]}":         {"b egress-denied", "b completed"},
		"labels: {team: red, model: m}":         {},
	}
	endpoints := map[string]*endpoint{}
	var entries []string
	for filter := range cases {
		endpoints[filter] = newEndpoint(t)
		entries = append(entries, endpoints[filter].entry(fmt.Sprint("r", len(entries)), filter))
	}
	l := newLab(t, entries...)
	s := l.start()
	feedtest.Start(t, l.home, event.Run{ID: "a", Labels: map[string]string{"team": "red"}}).
		Find(event.Finding{Rule: "noise", Action: event.ActionLog, Severity: event.SeverityInfo}).Find(alert).Find(freeze).End(event.OutcomeFrozen)
	feedtest.Start(t, l.home, event.Run{ID: "b", Labels: map[string]string{"team": "blue"}}).Find(alert).End(event.OutcomeCompleted)
	endpoints[""].expect(t, cases[""]...)
	l.settle(s)
	for filter, want := range cases {
		t.Run(filter, func(t *testing.T) { endpoints[filter].expect(t, want...) })
	}
}

func TestRetriesBackOffAndKeepTheirID(t *testing.T) {
	e := newEndpoint(t)
	e.refuse(http.StatusInternalServerError)
	l := newLab(t, e.entry("a", ""))
	s := l.start()
	l.run("r").Find(alert)
	eventually(t, "five attempts", func() bool { return len(e.all()) >= 5 })
	e.answer.Store(nil)
	e.expect(t, "r egress-denied")
	l.settle(s)
	all := e.all()
	for i, a := range all[1:] {
		if id := a.header.Get(webhooks.HeaderWebhookID); id != all[0].header.Get(webhooks.HeaderWebhookID) || string(a.body) != string(all[0].body) {
			t.Errorf("attempt %d is another message: %s", i+2, id)
		}
		if least := s.dispatcher.firstRetry << i * 3 / 4; a.at.Sub(all[i].at) < least {
			t.Errorf("attempt %d came after %s, before %s had passed", i+2, a.at.Sub(all[i].at), least)
		}
	}
	if got, want := s.Stats()[0], (Stats{Receiver: "a", Delivered: 1, Failed: len(all) - 1}); got != want || !l.logged(`receiver=a error="it answered 500`) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestRetryAfterIsObeyed(t *testing.T) {
	e := newEndpoint(t)
	e.answerWith(func(w http.ResponseWriter, _ *http.Request, _ message) bool {
		e.answer.Store(nil)
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(http.StatusTooManyRequests)
		return true
	})
	l := newLab(t, e.entry("a", ""))
	l.start()
	l.run("r").Find(alert).End(event.OutcomeCompleted)
	e.expect(t, "r egress-denied", "r completed")
	if all := e.all(); all[1].at.Sub(all[0].at) < time.Second {
		t.Errorf("it came back after %s", all[1].at.Sub(all[0].at))
	}
}

func TestNoReceiverAndNoMessageHoldsUpAnother(t *testing.T) {
	stuck, picky := newEndpoint(t), newEndpoint(t)
	stuck.answerWith(func(_ http.ResponseWriter, r *http.Request, _ message) bool {
		<-r.Context().Done()
		return true
	})
	picky.answerWith(func(w http.ResponseWriter, _ *http.Request, m message) bool {
		if m.Type == typeFinding {
			w.WriteHeader(http.StatusBadRequest)
		}
		return m.Type == typeFinding
	})
	l := newLab(t, stuck.entry("stuck", "timeout: 1h"), picky.entry("picky", ""))
	s := l.start()
	l.run("r").Find(freeze).End(event.OutcomeCompleted)
	picky.expect(t, "r completed")
	if pending := s.Stats()[0].Pending; pending != 2 {
		t.Errorf("%d wait for the stuck receiver", pending)
	}
}

func TestNothingIsLostOverARestart(t *testing.T) {
	for _, how := range []string{"stop", "crash"} {
		t.Run(how, func(t *testing.T) {
			e := newEndpoint(t)
			l := newLab(t, e.entry("a", ""))
			l.run("history").Find(freeze).End(event.OutcomeFrozen)
			s := l.start()
			live := l.run("live").Find(alert)
			e.expect(t, "live egress-denied")
			l.settle(s)
			e.refuse(http.StatusServiceUnavailable)
			live.Find(freeze)
			eventually(t, "a refusal", func() bool { return len(e.all()) > 1 })
			dir := s.dispatcher.dir
			if how == "crash" {
				// What is on disk now is what a killed process would leave.
				eventually(t, "a copy", func() bool {
					return os.RemoveAll(dir+".copy") == nil && os.CopyFS(dir+".copy", os.DirFS(dir)) == nil &&
						strings.Contains(read(filepath.Join(dir+".copy", stateFile)), `"seq":3`) && len(waiting(dir+".copy")) == 1
				})
			}
			check(t, s.Close())
			if how == "crash" {
				check(t, os.RemoveAll(dir))
				check(t, os.Rename(dir+".copy", dir))
			}
			if files := waiting(dir); len(files) != 1 || strings.Contains(read(files[0]), hidden) {
				t.Fatalf("it stored %q", files)
			}

			live.End(event.OutcomeFrozen)
			l.run("meanwhile").Find(alert).End(event.OutcomeCompleted)
			e.answer.Store(nil)
			s = l.start()
			e.expect(t, "live egress-denied", "live canary-read", "live frozen", "meanwhile egress-denied", "meanwhile completed")
			ids := map[string]int{}
			for _, a := range e.all() {
				ids[a.header.Get(webhooks.HeaderWebhookID)]++
			}
			if l.settle(s); len(ids) != 5 || ids[e.all()[0].header.Get(webhooks.HeaderWebhookID)] != 1 || len(waiting(dir)) > 0 {
				t.Errorf("five messages had the ids %v, and left %q", ids, waiting(dir))
			}
		})
	}
}

func waiting(dir string) []string {
	files, _ := filepath.Glob(filepath.Join(dir, "a", "*.json"))
	return files
}

func read(path string) string {
	text, _ := os.ReadFile(path)
	return string(text)
}

func TestARunsFloodIsCutButNotItsFreeze(t *testing.T) {
	e := newEndpoint(t)
	l := newLab(t, e.entry("a", "per_run: 2"))
	s := l.start()
	run := l.run("r").Find(alert).Find(alert).Find(alert)
	e.expect(t, "r egress-denied", "r egress-denied", "alerts.dropped 0")
	l.settle(s)
	check(t, s.Close())
	s = l.start()
	for range 3000 {
		run.Find(alert)
	}
	run.Find(freeze).End(event.OutcomeFrozen)
	e.expect(t, "r egress-denied", "r egress-denied", "alerts.dropped 0", "r canary-read", "r frozen")
	if got := s.Stats()[0].Suppressed; got != 3000 {
		t.Errorf("%d were suppressed", got)
	}
}

func TestABacklogIsBoundedAndSendsFreezesFirst(t *testing.T) {
	e := newEndpoint(t)
	l := newLab(t, e.entry("a", ""))
	config, err := Load(DefaultFile(l.home))
	check(t, err)
	q := &queue{dir: t.TempDir(), log: l.options().Log, receiver: config.Receivers[0]}
	add := func(seq int, f event.Finding, age time.Duration) {
		q.add(messageOf(&event.Run{ID: "r"}, &event.Event{Kind: event.KindFinding, Seq: uint64(seq), Time: time.Now().Add(-age), Finding: &f}))
	}
	add(1, freeze, 0)
	for seq := range backlog + 50 {
		add(10+seq, alert, 0)
	}
	add(2, freeze, 0)
	add(3, freeze, lifetime+time.Hour)
	if len(q.waiting) != backlog {
		t.Fatalf("%d are waiting", len(q.waiting))
	}
	var sent []message
	for d, _ := q.next(); d != nil; d, _ = q.next() {
		sent = append(sent, d.Message)
		q.delivered(d)
	}
	if last := sent[len(sent)-1]; sent[0].Data.Seq != 1 || sent[1].Data.Seq != 2 || sent[2].Data.Seq != 63 || last.Type != typeDropped || last.Data.Count != 54 {
		t.Errorf("it sent %d, %d, %d, and last %+v", sent[0].Data.Seq, sent[1].Data.Seq, sent[2].Data.Seq, last)
	}
}

func TestAReceiverThatIsGoneIsNotAskedAgain(t *testing.T) {
	e := newEndpoint(t)
	e.refuse(http.StatusGone)
	l := newLab(t, e.entry("a", ""))
	s := l.start()
	l.run("r").Find(alert)
	eventually(t, "a drop", func() bool { return s.Stats()[0] == Stats{Receiver: "a", Failed: 1, Dropped: 1} })
}

func TestAlertsGoOnWhenTheyCannotBeStored(t *testing.T) {
	e := newEndpoint(t)
	l := newLab(t, e.entry("a", ""))
	s := l.start()
	check(t, os.Rename(s.dispatcher.dir, s.dispatcher.dir+".gone"))
	l.run("r").Find(freeze)
	e.expect(t, "r canary-read")
	eventually(t, "a complaint", func() bool { return l.logged("sending goes on from memory") })
}

func TestTheFileIsFollowed(t *testing.T) {
	dead, mended := newEndpoint(t), newEndpoint(t)
	dead.refuse(http.StatusNotFound)
	l := newLab(t)
	l.start()
	l.configure(dead.entry("a", ""))
	eventually(t, "a receiver", func() bool { return l.logged("receivers=1") })
	if _, err := Start(l.options()); err == nil || !strings.Contains(err.Error(), "another `amberlab serve`") {
		t.Errorf("a second service gave %v", err)
	}
	l.configure(dead.entry("a", "colour: red"))
	eventually(t, "a complaint", func() bool { return l.logged(`stay as they were`) })
	l.run("r").Find(alert)
	eventually(t, "a refusal", func() bool { return len(dead.all()) > 0 })
	l.configure(mended.entry("a", ""))
	mended.expect(t, "r egress-denied")
}
