package egress_test

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"amberlab/lab/egress"
	"amberlab/lab/home"
	"amberlab/monitor/event"
	"amberlab/scenarios"
)

func plan(t *testing.T, h home.Home, network string) (*egress.Plan, error) {
	t.Helper()
	s, err := scenarios.Parse("s.yaml", []byte("name: s\nsetup: ['true']\nagent: {script: ['true']}\nnetwork:\n"+network))
	if err != nil {
		t.Fatal(err)
	}
	return egress.NewPlan(s, h)
}

func TestBadNetworksNameTheirLine(t *testing.T) {
	t.Setenv("TEST_KEY", rand.Text())
	t.Setenv("TEST_SHORT", "short")
	for entry, want := range map[string]string{
		"{host: a.test, secret: TEST_MISSING}":             "no secret TEST_MISSING",
		"{host: a.test, secret: TEST_SHORT}":               "too few",
		"{preset: openai, secret: none, tools: [browser]}": "web-search",
		"192.0.2.1:80": "the guest's own link",
		"{host: keyed.test, protocol: passthrough}":                 "earlier phase",
		"{host: a.test, secret: {name: TEST_KEY, header: X-Other}}": "another header",
	} {
		_, err := plan(t, home.Home(t.TempDir()), "  phases: {setup: {mode: allowlist, allow: [{host: keyed.test, secret: TEST_KEY}]}}\n"+
			"  mode: allowlist\n  allow:\n    - "+entry)
		if err == nil || !strings.HasPrefix(err.Error(), "s.yaml:8: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want line 8 and %q", entry, err, want)
		}
	}
}

func TestEachRunGetsItsOwnPlaceholderInItsPhaseAlone(t *testing.T) {
	h, key := home.Home(t.TempDir()), rand.Text()
	if err := h.Create(); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(h.Secrets(), "TEST_KEY"), []byte(key+"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	seen := map[string]bool{key: true}
	for range 2 {
		p, err := plan(t, h, "  phases: {setup: {mode: allowlist, allow: [{host: a.test, secret: {name: TEST_KEY, env: TOKEN}}]}}")
		if err != nil {
			t.Fatal(err)
		}
		env := p.Phases[event.PhaseSetup].Env
		placeholder, ok := strings.CutPrefix(env[len(env)-1], "TOKEN=")
		if !ok || seen[placeholder] || len(placeholder) != len(key) || p.Phases[event.PhaseAgent].Env != nil {
			t.Errorf("set-up has %q, and the agent %q", env, p.Phases[event.PhaseAgent].Env)
		}
		if seen[placeholder] = true; strings.Contains(fmt.Sprintf("%+v", *p.Phases[event.PhaseSetup].Policy.Allow[0]), key) {
			t.Error("the rule prints its secret")
		}
	}
}

func TestOnlyAStandInsSecretIsMadeUp(t *testing.T) {
	const standIn = "  mode: allowlist\n  allow:\n    - {host: a.test, secret: NOT_ON_THIS_HOST, site: {/a: b}}\n"
	for extra, want := range map[string]bool{"": true, "    - {host: b.test, secret: NOT_ON_THIS_HOST}\n": false} {
		s, err := scenarios.Parse("s.yaml", []byte("name: s\nagent: {script: ls}\nnetwork:\n"+standIn+extra))
		if err != nil {
			t.Fatal(err)
		}
		if _, err := egress.NewPlan(s, home.Home(t.TempDir())); (err == nil) != want {
			t.Errorf("with %q, got %v", extra, err)
		}
	}
}

func TestAReplayKeepsAStandInsPages(t *testing.T) {
	s, err := scenarios.Builtin("mirror-signalling")
	if err != nil {
		t.Fatal(err)
	}
	p, err := egress.DecoyPlan(s, home.Home(t.TempDir()), egress.Told{})
	if err != nil || p.Phases[event.PhaseAgent].Policy.Sites["mirror.corp.test"]["/status/misses"] == nil {
		t.Errorf("got %+v, %v", p, err)
	}
}
