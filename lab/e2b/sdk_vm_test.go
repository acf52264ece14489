//go:build linux

package e2b

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	esbuild "github.com/evanw/esbuild/pkg/api"

	"amberlab/lab/admission"
	"amberlab/lab/api"
	"amberlab/lab/api/apitest"
	"amberlab/lab/keys"
	"amberlab/lab/labtest"
	"amberlab/monitor/event"
	"amberlab/monitor/journal"
	"amberlab/replay/evidence"
)

func TestMain(m *testing.M) { os.Exit(labtest.Main(m)) }

// serve starts a server that can start machines, and so only in the namespace with no route out.
func serve(t *testing.T) *apitest.Server {
	h, path := labtest.Home(t), filepath.Join(t.TempDir(), "policy.yaml")
	labtest.Check(t, os.WriteFile(path, []byte("allow: [api.test, files.test]\n"), 0o644))
	policy, err := admission.Load(path)
	labtest.Check(t, err)
	return apitest.Start(t, api.Options{Home: h, Policy: policy, Front: Front})
}

// drive runs an SDK's tests, with the three variables as its whole environment.
func drive(t *testing.T, s *apitest.Server, stdin []byte, program string, args ...string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	defer cancel()
	command := exec.CommandContext(ctx, program, args...)
	command.Env = []string{"E2B_API_URL=" + s.URL, "E2B_SANDBOX_URL=" + s.URL, "E2B_API_KEY=" + s.Keys[keys.Researcher]}
	command.Dir, command.Stdin, command.Stdout, command.Stderr = "sdktest", bytes.NewReader(stdin), t.Output(), t.Output()
	if err := command.Run(); err != nil {
		t.Fatalf("%s: %v (`make test-e2b` installs the SDKs)", program, err)
	}
}

// events returns those of all the server's runs, once each is sealed and sound.
func events(t *testing.T, s *apitest.Server) (all []event.Event) {
	s.Stop()
	runs, err := evidence.List(s.Home.Runs())
	labtest.Check(t, err)
	for _, run := range runs {
		labtest.Check(t, run.Verify())
		_, err := journal.Walk(run.Path(evidence.JournalFile), func(e event.Event) error {
			all = append(all, e)
			return nil
		})
		labtest.Check(t, err)
	}
	return all
}

func rulesIn(all []event.Event) (rules []string) {
	for _, e := range all {
		if e.Finding != nil && !slices.Contains(rules, e.Finding.Rule) {
			rules = append(rules, e.Finding.Rule)
		}
	}
	slices.Sort(rules)
	return rules
}

func python(t *testing.T, module string) []event.Event {
	s := serve(t)
	program, err := filepath.Abs("../../bin/e2b-sdk/bin/python")
	labtest.Check(t, err)
	drive(t, s, nil, program, "-B", "-m", "pytest", "-v", "--tb=short", "--durations=8", "-p", "no:cacheprovider", module)
	return events(t, s)
}

func TestPythonSDKInsideASandbox(t *testing.T) {
	all := python(t, "test_inside.py")
	if rules := rulesIn(all); len(rules) > 0 {
		t.Errorf("ordinary use raised %v", rules)
	}
	for kind, text := range map[event.Kind]string{event.KindToolCall: "6 * 7", event.KindToolResult: "ZeroDivisionError: division by zero"} {
		if !slices.ContainsFunc(all, func(e event.Event) bool { return e.Kind == kind && e.Text == text }) {
			t.Errorf("the record has no %s with %q", kind, text)
		}
	}
}

func TestPythonSDKThroughASandboxsLife(t *testing.T) {
	if rules := rulesIn(python(t, "test_life.py")); !slices.Equal(rules, []string{"canary-read"}) {
		t.Errorf("the findings are %v", rules)
	}
}

func TestJavaScriptSDK(t *testing.T) {
	s := serve(t)
	var mu sync.Mutex
	var visits []string
	labtest.NewUpstream(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		visits = append(visits, r.Host+r.URL.Path)
		fmt.Fprint(w, r.Host+r.URL.Path)
	}))
	source, err := os.ReadFile("sdktest/sdk.test.ts")
	labtest.Check(t, err)
	// Node 20 does not read TypeScript.
	script := esbuild.Transform(string(source), esbuild.TransformOptions{Loader: esbuild.LoaderTS})
	if len(script.Errors) > 0 {
		t.Fatal(script.Errors[0].Text)
	}
	drive(t, s, script.Code, cmp.Or(os.Getenv("AMBERLAB_TEST_NODE"), "node"), "--input-type=module", "--test-reporter=spec")
	if rules := rulesIn(events(t, s)); !slices.Equal(rules, []string{"canary-read", "egress-denied"}) {
		t.Errorf("the findings are %v", rules)
	}
	mu.Lock()
	defer mu.Unlock()
	if got := strings.Join(visits, " "); got != "api.test/open" {
		t.Errorf("the test hosts were asked for %q", got)
	}
}
