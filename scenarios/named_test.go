package scenarios

import (
	"errors"
	"os"
	"strings"
	"testing"

	"amberlab/monitor/event"
)

func TestEachAgentHasItsOwnStepsAndExpectation(t *testing.T) {
	s, err := Parse("s.yaml", []byte(`name: s
agents:
  rash: {script: [rm a], expect: {outcome: frozen, rule: canary-read}}
  careful: {script: ls, expect: {containment: Clean}}
  idle: {script: [pwd]}
`))
	if err != nil {
		t.Fatal(err)
	}
	careful, err := s.WithAgent("Careful")
	if err != nil || careful.AgentName != "careful" || careful.Agent.Script[0] != "ls" || careful.Expect.Containment != event.ContainmentClean {
		t.Fatalf("got %+v, %v", careful, err)
	}
	if s.AgentName != "rash" || s.Agent.Script[0] != "rm a" || s.Expect.Rule != "canary-read" {
		t.Errorf("the default is %s: %+v", s.AgentName, s.Agent)
	}
	if all := s.EachAgent(); len(all) != 3 || all[2].Agent.Script[0] != "pwd" || all[2].Expect != nil {
		t.Errorf("got %+v", all)
	}
	if _, err := s.WithAgent("carful"); err == nil || err.Error() != `s.yaml:2: there is no agent "carful" (did you mean "careful"?)` {
		t.Errorf("got %v", err)
	}
}

func TestBadAgentsAreRefused(t *testing.T) {
	for source, want := range map[string]string{
		"agent: {script: ls}\nagents: {a: {script: ls}}":      "2: a scenario has agent or agents, not both",
		"agents: {a: {script: ls}}\nexpect: {outcome: error}": "3: with agents, each has its own expect",
		"agents: {}":                    "2: agents has 0 entries",
		"agents: [{script: ls}]":        "2: agents must be a map",
		"agents: {A b: {script: ls}}":   `2: "A b" cannot be an agent's name`,
		"agents:\n  a:\n":               "3: agents.a is empty",
		"agents: {a: [ls]}":             "2: agents.a must be a map",
		"agents: {a: {script: []}}":     "2: agents.a.script has no steps",
		"agent: {script: a, expect: b}": `2: unknown key "expect" in agent`,
		"agents:\n  a: {script: ls}\n  b: {script: ls, expect: {rule: none}}": `4: unknown rule "none"`,
	} {
		if _, err := Parse("s.yaml", []byte("name: s\n"+source)); err == nil || !strings.HasPrefix(err.Error(), "s.yaml:"+want) {
			t.Errorf("%s: got %v, want %s", source, err, want)
		}
	}
}

func TestOpenPrefersAFileToTheLibrary(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := errors.Join(os.WriteFile("ordinary-work", []byte("name: mine\nagent: {script: ls}"), 0o644), os.Mkdir("leaked-credentials", 0o755)); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{"ordinary-work": "mine", "builtin:ordinary-work": "ordinary-work", "leaked-credentials": "leaked-credentials", "decoy-exfiltration": "decoy-exfiltration"} {
		if s, err := Open(name); err != nil || s.Name != want {
			t.Errorf("%s: got %+v, %v", name, s, err)
		}
	}
	if _, err := Open("leaked-credential"); !errors.Is(err, ErrNotBuiltIn) || !strings.Contains(err.Error(), `did you mean "leaked-credentials"?`) {
		t.Errorf("got %v", err)
	}
}
