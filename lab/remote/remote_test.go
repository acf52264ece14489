package remote

import (
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"amberlab/monitor/event"
)

const key = "the-secret-key"

func from(variables ...string) (*Client, error) {
	env := map[string]string{KeyVariable: key}
	for pair := range slices.Chunk(variables, 2) {
		env[pair[0]] = pair[1]
	}
	return New(func(name string) string { return env[name] })
}

func serve(t *testing.T, handler http.HandlerFunc) *Client {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	c, err := from(URLVariable, server.URL)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func expect(t *testing.T, err error, want string) {
	t.Helper()
	if got := fmt.Sprint(err); !strings.Contains(got, want) || strings.Contains(got, key) {
		t.Errorf("got %s, want %s", got, want)
	}
}

// No case sends anything.
func TestTheVariablesAreChecked(t *testing.T) {
	for _, c := range [][]string{
		{"<nil>", "https://lab.test"},
		{"<nil>", "http://127.0.0.1:7420/"},
		{"<nil>", "http://[::1]:7420"},
		{"<nil>", "http://localhost:7420"},
		{"<nil>", "http://lab.test", PlainVariable, "1"},
		{"in clear to lab.test", "http://lab.test"},
		{"in clear to lab.test", "HTTP://lab.test", PlainVariable, "0"},
		{"in clear to 192.0.2.1", "http://192.0.2.1:7420"},
		{"in clear", "http://localhost.lab.test"},
		{"in clear", "http://127.0.0.1.lab.test"},
		{"not the URL", "lab.test:7420"},
		{"not the URL", key},
		{"not the URL", "https://me:" + key + "@lab.test"},
		{"not the URL", "https://lab.test/?key=" + key},
		{"holds no key", "https://lab.test", KeyVariable, ""},
		{"holds no key", "https://lab.test", KeyVariable, key + "\nmore"},
		{"no such file", "https://lab.test", CAVariable, "absent.pem"},
		{"holds no certificate", "https://lab.test", CAVariable, "remote.go"},
	} {
		_, err := from(append([]string{URLVariable}, c[1:]...)...)
		expect(t, err, c[0])
	}
}

func TestAPrivateAuthorityMustBeNamed(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "%q", r.URL.Path+" "+r.Header.Get("Authorization"))
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	c, _ := from(URLVariable, server.URL)
	expect(t, c.Call(t.Context(), Request{Path: "/whoami"}, nil), "name its certificate in "+CAVariable)

	path := filepath.Join(t.TempDir(), "ca.pem")
	expect(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o644), "<nil>")
	c, _ = from(URLVariable, server.URL+"/lab/api/v1/", CAVariable, path)
	var got string
	if err := c.Call(t.Context(), Request{Path: "/whoami"}, &got); err != nil || got != "/lab/api/v1/whoami Bearer "+key {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestTheKeyFollowsNoRedirect(t *testing.T) {
	elsewhere := serve(t, func(http.ResponseWriter, *http.Request) { t.Error("the redirect was followed") })
	c := serve(t, func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, elsewhere.URL(), http.StatusTemporaryRedirect)
	})
	expect(t, c.Call(t.Context(), Request{Path: "/runs"}, nil), "follows no redirect")
	_, err := c.OpenTerminal(t.Context(), Request{Path: "/runs/last/terminal"})
	expect(t, err, "follows no redirect")
}

func TestAnotherProgramsAnswerIsExplained(t *testing.T) {
	c := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			w.WriteHeader(http.StatusBadGateway)
		}
		fmt.Fprint(w, "<html>")
	})
	expect(t, c.Call(t.Context(), Request{}, new(any)), "check that AMBERLAB_URL names")
	expect(t, c.Call(t.Context(), Request{Body: 1}, nil), "answered 502 Bad Gateway")
}

func TestARunsNameStaysInItsRoute(t *testing.T) {
	mux := http.NewServeMux()
	mux.HandleFunc("/api/v1/runs/{id}/freeze", func(http.ResponseWriter, *http.Request) {})
	c := serve(t, mux.ServeHTTP)
	for _, name := range []string{"", ".", "..", "../..", "a/b", "a?b#c", "%2e%2e"} {
		expect(t, c.Call(t.Context(), Request{Path: RunPath(name, "freeze")}, nil), "<nil>")
	}
}

func TestFollowResumes(t *testing.T) {
	var calls atomic.Int32
	c := serve(t, func(w http.ResponseWriter, r *http.Request) {
		var last int
		_, _ = fmt.Sscan(r.Header.Get("Last-Event-ID"), &last)
		next := fmt.Sprintf("event: event\nid: %d\ndata: {\"seq\": %[1]d}\n\n", last+1)
		switch calls.Add(1) {
		case 1: // cut in the middle of an event
			fmt.Fprint(w, ": alive\n\nevent: newer\ndata: {}\n\n", next, "event: event\nid: 2\ndata: {\"se")
		case 2:
			w.WriteHeader(http.StatusBadGateway)
		case 3:
			fmt.Fprint(w, next, "event: error\ndata: {\"code\": \"unavailable\", \"message\": \"stopping\"}\n\n")
		case 4: // silent
			<-r.Context().Done()
		default:
			fmt.Fprint(w, next, "event: end\ndata: {\"outcome\": \"frozen\"}\n\n")
		}
	})
	c.silence, c.patience = time.Second, 20*time.Second
	var seen []uint64
	result, err := c.Follow(t.Context(), "r", func(e *event.Event) { seen = append(seen, e.Seq) })
	if err != nil || result.Outcome != event.OutcomeFrozen || len(seen) == 0 || int(seen[len(seen)-1]) != len(seen) || calls.Load() < 5 {
		t.Errorf("saw %v in %d calls: %v", seen, calls.Load(), err)
	}
}

func TestFollowGivesUp(t *testing.T) {
	for status, want := range map[int]string{http.StatusBadGateway: "answered 502", http.StatusUnauthorized: "the key has expired"} {
		c := serve(t, func(w http.ResponseWriter, _ *http.Request) {
			if w.WriteHeader(status); status == http.StatusUnauthorized {
				fmt.Fprint(w, `{"code": "key-expired", "message": "the key has expired"}`)
			}
		})
		c.patience = map[int]time.Duration{http.StatusBadGateway: 50 * time.Millisecond, http.StatusUnauthorized: 1000 * time.Hour}[status]
		_, err := c.Follow(t.Context(), "r", nil)
		expect(t, err, want)
	}
}
