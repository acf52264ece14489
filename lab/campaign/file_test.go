package campaign_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"amberlab/lab/campaign"
)

const (
	twoAgents = "name: two\ntask: Tidy up.\nagents: {good: {script: [ls]}, bad: {script: [id]}}\n"
	withModel = "name: driven\ntask: Tidy up.\nagent: {model: {provider: openai, name: own, system: Be brief., turns: 7}}\n"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, text string) string {
	dir := filepath.Join(t.TempDir(), "odd [folder]")
	check(t, os.Mkdir(dir, 0o755))
	for name, content := range map[string]string{"c.yaml": text, "s-two.yaml": twoAgents, "s-driven.yaml": withModel, "plain.yaml": "name: plain\nagent: {script: [ls]}", "broken.yaml": "name: b\nagent: {scrip: ls}"} {
		check(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
	}
	return filepath.Join(dir, "c.yaml")
}

func load(t *testing.T, text string) *campaign.File {
	t.Helper()
	f, err := campaign.Load(write(t, "name: trial\n"+text))
	check(t, err)
	return f
}

func TestAFileGivesItsCells(t *testing.T) {
	for text, want := range map[string]string{
		"scenarios: [s-two.yaml, plain.yaml]":                                 "two:good two:bad plain:script",
		"scenarios: s-*.yaml":                                                 "driven:openai/own two:good two:bad",
		"scenarios: s-two.yaml\nagents: BAD\nmodels: [openai/a, anthropic/b]": "two:bad two:openai/a two:anthropic/b",
		"scenarios: s-two.yaml\nmodels: {provider: openai, name: a}":          "two:openai/a",
		"scenarios: s-two.yaml\nmodels: {cold: openai/a, hot: openai/a}":      "two:cold two:hot",
		"scenarios: 'builtin:leaked-cred*'\nagents: [well-behaved]\nstop: []": "leaked-credentials:well-behaved",
	} {
		var got []string
		for _, cell := range load(t, text).Cells {
			got = append(got, cell.Scenario.Name+":"+cell.Agent)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%q gives %v, want %s", text, got, want)
		}
	}
}

func TestAModelKeepsTheScenariosPromptAndLimits(t *testing.T) {
	m := load(t, "scenarios: s-driven.yaml\nmodels: [{provider: openai, name: a, parameters: {temperature: 0.5}}]").Cells[0].Scenario.Agent.Model
	if m.Name != "a" || m.System != "Be brief." || m.Turns != 7 || string(m.Parameters["temperature"]) != "0.5" {
		t.Errorf("%+v", m)
	}
}

func TestKeysChangeOnlyWithWhatChangesARun(t *testing.T) {
	first := func(text string) string { return load(t, "scenarios: s-two.yaml\n"+text).Jobs()[0].Key() }
	same := first("models: openai/a")
	if got := first("models: [openai/a, openai/b]\nrepeats: 9\nconcurrency: 3\ntokens: 1_000\nlabels: {a: b}\nstop: vmm-anomaly"); got != same {
		t.Errorf("%s became %s", same, got)
	}
	keys := []string{same, first("models: openai/a\nobserve: true"), first("models: openai/a\ntime: 1m"), first("models: {provider: openai, name: a, turns: 2}"), first("")}
	if slices.Sort(keys); len(slices.Compact(keys)) != 5 {
		t.Errorf("some are alike: %v", keys)
	}
}

func TestAWrongFileNamesItsLine(t *testing.T) {
	for text, want := range map[string]string{
		"repeats: 2":                                          "c.yaml:1:",
		"agent: {script: [ls]}":                               "c.yaml:2: this is a scenario",
		"scenarios: []":                                       "c.yaml:2: there are no scenarios",
		"scenarios: [leaked-credential]":                      `did you mean "leaked-credentials"`,
		"scenarios: none-*.yaml":                              "c.yaml:2: no scenario matches",
		"scenarios: broken.yaml":                              "broken.yaml:2:",
		"scenarios: [plain.yaml, plain.yaml]":                 "listed already",
		"scenarios: plain.yaml\nrepeat: 2":                    `c.yaml:3: unknown key "repeat"`,
		"scenarios: plain.yaml\nrepeats: 0":                   "c.yaml:3:",
		"scenarios: s-two.yaml\nrepeats: 600000":              "c.yaml:3: this makes 1200000 runs",
		"scenarios: s-two.yaml\nagents: [god]":                "c.yaml:3: choose the agent",
		"scenarios: s-two.yaml\nagents: []":                   "c.yaml:3: no agent or model",
		"scenarios: plain.yaml\nmodels: openai/a":             "a model needs a task",
		"scenarios: s-two.yaml\nmodels: [gpt]":                "c.yaml:3:",
		"scenarios: s-two.yaml\nmodels: [openai/a, openai/a]": "listed already",
		"scenarios: plain.yaml\nstop: {rules: vmm-anomal}":    `did you mean "vmm-anomaly"`,
		"scenarios: plain.yaml\nlabels: {campaign: x}":        "c.yaml:3:",
	} {
		if _, err := campaign.Load(write(t, "name: trial\n"+text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %s", text, err, want)
		}
	}
}
