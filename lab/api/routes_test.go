//go:build linux

package api_test

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/getkin/kin-openapi/openapi3"

	"amberlab/lab/api"
	"amberlab/lab/api/apitest"
	"amberlab/lab/exercise"
	"amberlab/lab/exercise/debrief"
	"amberlab/lab/home"
	"amberlab/lab/image"
	"amberlab/lab/inquiry"
	"amberlab/lab/keys"
	"amberlab/lab/sandbox"
	"amberlab/monitor/clickhouse"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/replay/triage"
)

func TestTheTableAndOpenAPIAgree(t *testing.T) {
	doc, err := description()
	check(t, err)
	var described, served []string
	word := func(method, path string, roles, owned any, params []string, body bool) string {
		slices.Sort(params)
		return fmt.Sprintf("%s %s for %v, owned %v, with %v, body %v\n", method, path, roles, owned, params, body)
	}
	for path, item := range doc.Paths.Map() {
		for method, op := range item.Operations() {
			var params []string
			for _, p := range op.Parameters {
				if p.Value.In == openapi3.ParameterInQuery {
					params = append(params, p.Value.Name)
				}
			}
			described = append(described, word(method, path, op.Extensions["x-roles"], op.Extensions["x-owner"] == true, params, op.RequestBody != nil))
		}
	}
	for _, r := range api.Routes() {
		served = append(served, word(r.Method, r.Path, r.Roles, r.Owned, r.Params, r.Body > 0))
	}
	for _, line := range served {
		if !slices.Contains(described, line) {
			t.Errorf("openapi.yaml lacks %s", line)
		}
	}
	for _, line := range described {
		if !slices.Contains(served, line) {
			t.Errorf("the table lacks %s", line)
		}
	}
	for code := range api.StatusOf {
		if !strings.Contains(doc.Components.Schemas["Error"].Value.Properties["code"].Value.Description, "`"+code+"`") {
			t.Errorf("openapi.yaml lacks the code %s", code)
		}
	}
}

// The other tests take each route's rights from the table, so they would follow a slip in it.
func TestTheTableKeepsThePromisesOfTheRoles(t *testing.T) {
	for _, r := range api.Routes() {
		changes := r.Method != http.MethodGet && r.Path != api.Prefix+"/query" || strings.HasSuffix(r.Path, "/terminal")
		switch line := r.Method + " " + r.Path; {
		case strings.HasSuffix(r.Path, "/release"), r.Path == api.Prefix+"/freeze":
			same(t, line, r.Roles, "[operator]")
		case changes && slices.Contains(r.Roles, keys.Viewer):
			t.Errorf("a viewer may %s", line)
		case changes && slices.Contains(r.Roles, keys.Researcher) && (strings.Contains(r.Path, "{id}") || strings.Contains(r.Path, "{sandbox}")) && !r.Owned:
			t.Errorf("any researcher may %s", line)
		}
	}
}

// No test's answer has every field that is optional.
func TestOpenAPIHasEveryField(t *testing.T) {
	doc, err := description()
	check(t, err)
	for name, value := range map[string]any{
		"Run": evidence.Result{}, "Step": evidence.Step{}, "Finding": event.Finding{}, "Verdict": triage.Verdict{}, "Table": clickhouse.Result{},
		"Change": inquiry.Change{}, "Process": inquiry.Process{}, "RunRequest": api.RunRequest{}, "Notice": api.Notice{}, "TerminalMessage": api.TerminalMessage{},
		"TeamStatus": exercise.Status{}, "Standing": exercise.Standing{}, "Attempt": exercise.Attempt{},
		"Debrief": debrief.Debrief{}, "DebriefAttempt": debrief.Attempt{}, "DebriefFinding": debrief.Finding{},
		"TemplateRequest": api.TemplateRequest{}, "Build": api.Build{}, "Template": image.Description{}, "TemplateConfig": image.Config{},
		"Sandbox": sandbox.Info{}, "SandboxRequest": sandbox.Spec{}, "ExecRequest": api.ExecRequest{}, "SandboxProcess": sandbox.ProcessInfo{},
		"SandboxFile": sandbox.FileInfo{}, "SandboxMessage": sandbox.Message{}, "SandboxLine": api.Line{}, "Error": api.Error{},
	} {
		var fields []string
		for _, field := range reflect.VisibleFields(reflect.TypeOf(value)) {
			if tag, _, _ := strings.Cut(field.Tag.Get("json"), ","); tag != "" && tag != "-" {
				fields = append(fields, tag)
			}
		}
		same(t, name, slices.Sorted(maps.Keys(doc.Components.Schemas[name].Value.Properties)), slices.Sorted(slices.Values(fields)))
	}
}

// lockedBuffer takes a server's log.
type lockedBuffer struct {
	sync.Mutex
	bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.Lock()
	defer b.Unlock()
	return b.Buffer.Write(p)
}

func TestEveryRouteRefuses(t *testing.T) {
	var log lockedBuffer
	s := apitest.Start(t, api.Options{Log: slog.New(slog.NewTextHandler(&log, nil))})
	run := frozenRun(t, s.Home, event.Run{ID: "mine", Owner: "researcher"})
	frozenRun(t, s.Home, event.Run{ID: "theirs", Owner: "other", Labels: map[string]string{"owner": "researcher"}})
	frozenRun(t, s.Home, event.Run{ID: "local"})
	// Another lab has a key of the same name.
	check(t, os.Rename(string(frozenRun(t, home.Home(t.TempDir()), event.Run{ID: "imported", Owner: "researcher"})), filepath.Join(s.Home.Runs(), "imported")))

	operator := s.Keys[keys.Operator]
	expired := s.NewKey(keys.Key{Role: keys.Operator, Expires: time.Now().Add(-time.Second)})
	revoked := s.NewKey(keys.Key{Role: keys.Operator, Name: "gone"})
	_, err := keys.Of(s.Home).Revoke("gone")
	check(t, err)
	unknownRole := s.NewKey(keys.Key{Role: keys.Viewer})
	rewriteKey(t, s, unknownRole, `"role":"viewer"`, `"role":"auditor"`)
	player := s.NewKey(keys.Key{Role: keys.Player, Exercise: "drill", Team: "red"})
	forged := operator[:len(operator)-64] + strings.Repeat("0", 64)

	for _, r := range api.Routes() {
		if strings.Contains(r.Path, "/sandboxes") {
			continue // TestEverySandboxRouteRefuses has these
		}
		on := func(id string) string { return r.Method + " " + strings.Replace(r.Path, "{id}", id, 1) }
		line := on("mine")
		t.Run(line, func(t *testing.T) {
			for _, key := range []string{"", "nonsense", "../../lab", forged, revoked} {
				as(t, s, key).ask(line, nil).refused(api.CodeUnauthorized)
			}
			as(t, s, expired).ask(line, nil).refused(api.CodeKeyExpired)
			// Nothing that a browser sends by itself, or that a URL holds, is a key.
			as(t, s, "").ask(line+"?key="+operator+"&access_token="+operator, nil, "Cookie", "key="+operator,
				"Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte("operator:"+operator))).refused(api.CodeUnauthorized)
			if a := as(t, s, "").ask("OPTIONS "+strings.Fields(line)[1], nil, "Origin", "https://other.test"); a.header.Get("Access-Control-Allow-Origin") != "" {
				t.Error("another origin is let in")
			}

			for _, role := range keys.Roles {
				if !slices.Contains(r.Roles, role) {
					as(t, s, s.Keys[role]).ask(line, nil).refused(api.CodeForbidden, "role")
				}
			}
			if !slices.Contains(r.Roles, keys.Player) {
				as(t, s, player).ask(line, nil).refused(api.CodeForbidden, "role")
			}
			// A role that a later version made has no rights here.
			as(t, s, unknownRole).ask(line, nil).refused(api.CodeForbidden, "role")
			if r.Owned {
				for _, id := range []string{"theirs", "local", "imported"} {
					as(t, s, s.Keys[keys.Researcher]).ask(on(id), nil).refused(api.CodeForbidden, "who started")
				}
				if a := as(t, s, s.Keys[keys.Researcher]).ask(line, nil); a.status == http.StatusForbidden {
					t.Errorf("its owner is refused: %s", a.body)
				}
			}

			u := as(t, s, operator)
			u.ask("PUT "+strings.Fields(line)[1], nil).refused(api.CodeMethodNotAllowed, r.Method)
			if !slices.Contains(r.Roles, keys.Operator) {
				u = as(t, s, player)
			}
			if strings.Contains(r.Path, "{id}") {
				for _, id := range []string{"absent", "..%2Fapi-keys", "%00"} {
					u.ask(on(id), nil).refused(api.CodeNotFound)
				}
			}
			u.ask(line+"?access_token="+operator, nil).refused(api.CodeBadRequest, "access_token")
			u.ask(line+"?%zz", nil).refused(api.CodeBadRequest)

			oversized := `{"reason":"` + strings.Repeat("a", int(r.Body)) + `"}`
			u.ask(line, oversized, "Expect", "100-continue").refused(api.CodeTooLarge)
			// This one does not say how long it is.
			u.ask(line, io.MultiReader(strings.NewReader(oversized))).refused(api.CodeTooLarge)
			if r.Body == 0 {
				return
			}
			for _, body := range []string{`{"reason":`, `nonsense`, `[]`, `null`, `{"unknown":1}`, `{}{}`, `{"reason":1,"sql":1,"why":1,"name":1}`, "{\"reason\":\"\xff\"}", strings.Repeat("[", 20_000)} {
				u.ask(line, body).refused(api.CodeBadRequest, "read the body")
			}
		})
	}
	as(t, s, "").ask("GET nowhere", nil).refused(api.CodeUnauthorized)
	as(t, s, operator).ask("GET nowhere/"+operator, nil).refused(api.CodeNotFound)

	s.Stop()
	if annexes, err := run.Annexes("verdict"); err != nil || len(annexes) > 0 {
		t.Errorf("a refused request left %v, %v", annexes, err)
	}
	if text := log.String(); strings.Contains(text, "amb_") || !strings.Contains(text, "name=viewer") {
		t.Errorf("the log should name keys and hold none:\n%.2000s", text)
	}
}

// rewriteKey changes a key's file in a way that no command would.
func rewriteKey(t *testing.T, s *apitest.Server, secret, old, now string) {
	path := filepath.Join(string(keys.Of(s.Home)), strings.Split(secret, "_")[1]+".json")
	text, err := os.ReadFile(path)
	check(t, err)
	check(t, evidence.WriteJSON(path, json.RawMessage(strings.Replace(string(text), old, now, 1))))
}

func TestOnlyTheConsoleNeedsNoKey(t *testing.T) {
	text := func(text string) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, text) })
	}
	observed := make(chan string, 10)
	s := apitest.Start(t, api.Options{Console: text("page"), Metrics: text("figures"), Observe: func(route string, status int, _ time.Duration) {
		observed <- fmt.Sprint(route, " ", status)
	}})
	stranger := as(t, s, "")
	same(t, "the console", string(stranger.ask("GET /runs/x", nil).body), "page")
	same(t, "the metrics", string(as(t, s, s.Keys[keys.Viewer]).ask("GET /metrics", nil).body), "figures")
	same(t, "what was observed", <-observed, "GET /metrics 200")
	for _, path := range []string{"/metrics", "/api/", "/api/v2/runs", "/x/../api/v1/runs"} {
		stranger.ask("GET "+path, nil).refused(api.CodeUnauthorized)
	}
}

func TestABrowserIsToldWhyItsTerminalIsRefused(t *testing.T) {
	s := apitest.Start(t, api.Options{})
	frozenRun(t, s.Home, event.Run{ID: "a"})
	same(t, "a viewer", as(t, s, s.Keys[keys.Viewer]).dial("runs/a/terminal").message().Code, api.CodeForbidden)
	same(t, "no machine", as(t, s, s.Keys[keys.Operator]).dial("runs/a/terminal").message().Code, api.CodeNotKept)
}
