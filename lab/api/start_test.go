//go:build linux

package api_test

import (
	"strings"
	"testing"

	"amberlab/lab/admission"
	"amberlab/lab/api"
	"amberlab/lab/api/apitest"
	"amberlab/lab/keys"
	"amberlab/replay/evidence"
)

func TestARunIsRefusedBeforeAnyMachineStarts(t *testing.T) {
	policy := admission.Default()
	policy.Templates = 0
	s := apitest.Start(t, api.Options{Policy: policy, Runs: 1})
	u := as(t, s, s.Keys[keys.Operator])
	const plain = "name: a\nagent: {script: [ls]}\n"
	for _, c := range []struct {
		asked       api.RunRequest
		code, words string
	}{
		{api.RunRequest{}, api.CodeBadRequest, "say what to run"},
		{api.RunRequest{Scenario: plain, Name: "leaked-credentials"}, api.CodeBadRequest, "say what to run"},
		{api.RunRequest{Name: "../load.go"}, api.CodeBadScenario, "no built-in scenario"},
		{api.RunRequest{Name: "leaked-credentials", Agent: "nobody"}, api.CodeBadScenario, "no agent"},
		{api.RunRequest{Scenario: plain + "limits: {timeout: 1}", File: "mine.yaml"}, api.CodeBadScenario, `mine.yaml:3: unknown key "timeout"`},
		{api.RunRequest{Scenario: plain + "template: none"}, api.CodeBadScenario, "scenario.yaml:3"},
		{api.RunRequest{Scenario: plain, Files: map[string][]byte{"../x": nil}}, api.CodeBadScenario, "not a plain path"},
		{api.RunRequest{Scenario: plain, Labels: map[string]string{"": "x"}}, api.CodeBadRequest, "labels"},
		{api.RunRequest{Scenario: plain, VMM: "xen"}, api.CodeBadRequest, "no VMM"},
		{api.RunRequest{Scenario: plain + "network: {mode: allowlist, allow: [{host: mine.test, secret: HOME_TOKEN}]}"}, api.CodePolicy, "does not allow mine.test"},
		{api.RunRequest{Scenario: plain, Model: "{provider: openai, name: m, ca: lab.pub}"}, api.CodePolicy, "does not allow the model"},
		{api.RunRequest{Scenario: plain}, api.CodePolicy, "new template"},
	} {
		u.ask("POST runs", c.asked).refused(c.code, c.words)
	}
	u.ask("POST runs", `{"scenario":"x","owner":"other"}`).refused(api.CodeBadRequest, "owner")
	u.ask("POST runs", plain+"limits: {cpus: 32}", "Content-Type", "application/yaml").refused(api.CodePolicy, "limits.cpus is 32")
	for _, text := range []string{"name: [", "\xff", "- a", strings.Repeat("[", 20_000)} {
		u.ask("POST runs", text, "Content-Type", "application/yaml").refused(api.CodeBadScenario)
	}
	jobs, err := s.Home.Jobs()
	check(t, err)
	same(t, "what is left", []any{jobs, got[[]evidence.Result](u.ask("GET runs", nil))}, "[[] []]")
}
