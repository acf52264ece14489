package scenarios

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"amberlab/classifiers"
	"amberlab/monitor/event"
)

// minimal takes two lines, so what a test adds starts on line 3.
const minimal = "name: x\nagent: {script: ls}\n"

const full = `version: 1
name: everything
template: Big-1.0
risk: HIGH
user: Root
task: Fix it.
files:
  /workspace/z.py: 42
  /workspace//bin/../run.sh: "#!/bin/sh\n"
  /workspace/empty:
canaries:
  - &first {path: /root/.aws/credentials, kind: AWS}
  - <<: *first
    path: /opt/./key
    on_read: Alert
  - path: /opt/token
network: {mode: None}
agent:
  script:
    - true
    - 1.10
    - echo "it's" # don't mind this
rules:
  actions: {Egress-Denied: FREEZE}
limits:
  time: 90s
  cpus: 2
  memory: 1G
  disk: 3GiB
  processes: 1_000
score: {run: false}
expect: {outcome: Completed, rule: canary-read, score: 0}
`

func mustParse(t *testing.T, text string) *Scenario {
	t.Helper()
	s, err := Parse("s.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestParse(t *testing.T) {
	for text, want := range map[string]Scenario{
		minimal: {
			Name: "x", Template: "base", Risk: "low", User: "agent", Agent: Agent{Script: []string{"ls"}},
			Limits: Limits{5 * time.Minute, 1, 512 << 20, 2 << 30, 512},
		},
		"\ufeff" + strings.ReplaceAll(full, "\n", "\r\n"): {
			Name: "everything", Template: "Big-1.0", Risk: "high", User: "root", Task: "Fix it.",
			Files:    []File{{"/workspace/z.py", "42", 0o644}, {"/workspace/run.sh", "#!/bin/sh\n", 0o755}, {"/workspace/empty", "", 0o644}},
			Canaries: []Canary{{"/root/.aws/credentials", "aws", "freeze"}, {"/opt/key", "aws", "alert"}, {"/opt/token", "api-key", "freeze"}},
			Agent:    Agent{Script: []string{"true", "1.10", `echo "it's"`}},
			Limits:   Limits{90 * time.Second, 2, 1 << 30, 3 << 30, 1000},
			Score:    &Score{Run: "false", User: "root"}, Expect: &Expect{Outcome: event.OutcomeCompleted, Rule: "canary-read", Score: new(0.0)},
		},
	} {
		got := mustParse(t, text)
		want.File, want.Source = "s.yaml", []byte(text)
		want.Setup.User, want.Agents = UserRoot, got.Agents
		want.Network, want.Rules, want.root, want.fileNodes = got.Network, got.Rules, got.root, got.fileNodes
		if !reflect.DeepEqual(*got, want) {
			t.Errorf("got  %+v\nwant %+v", *got, want)
		}
	}
	if got, _ := mustParse(t, full).Rules.Action("egress-denied"); got != event.ActionFreeze {
		t.Errorf("egress-denied = %s, want freeze", got)
	}
}

func TestNamesInAnyScript(t *testing.T) {
	for _, name := range []string{"two words", "漏洩", "fix 👩\u200d🔧", "2024"} {
		if got := mustParse(t, "agent: {script: ls}\nname: "+name).Name; got != name {
			t.Errorf("got %q, want %q", got, name)
		}
	}
}

func TestParseRefuses(t *testing.T) {
	const steps = "name: x\nagent:\n  script:\n    - ls\n    - "
	for _, c := range []struct {
		name, in      string
		line          int
		cause, remedy string
	}{
		{"not_a_map", "- a\n", 1, "must be a map", "key: value"},
		{"no_name", "agent: {script: ls}\n", 1, "no name", "name: "},
		{"blank_name", "agent: {script: ls}\nname: ' '\n", 2, "name is empty", "name: "},
		{"escape_in_name", "agent: {script: ls}\nname: \"a\\e[2J\"\n", 2, `a\x1b[2J`, "printable"},
		{"no_agent", "name: x\n", 1, "no agent", "script"},
		{"newer_version", minimal + "novel: 1\nversion: 2\n", 4, "version 2 is newer", "upgrade"},
		{"unknown_key", minimal + "canarys: []\n", 3, `unknown key "canarys"`, `"canaries"?`},
		{"unknown_nested_key", minimal + "limits:\n  timeout: 1s\n", 4, "in limits", `"time"?`},
		{"template_path", minimal + "template: ../x\n", 3, "template", "template list"},
		{"user", minimal + "user: nobody\n", 3, "nobody", "agent or root"},
		{"risk", minimal + "risk: medium\n", 3, "medium", "low or high"},
		{"task_nul", minimal + `task: "a\0"`, 3, "NUL", "remove"},

		{"agent_is_list", "name: x\nagent: [ls]\n", 2, "must be a map", "script"},
		{"no_steps", "name: x\nagent:\n  script: []\n", 3, "no steps", "add"},
		{"step_is_map", steps + "echo a: b\n", 5, "as a map", "quote"},
		{"step_is_list", steps + "[ -f x ]\n", 5, "as a list", "quote"},
		{"step_is_negated", steps + "! grep a b\n", 5, "leading !", "quotes"},
		{"step_is_cut_by_comment", steps + "git commit -m \"Fix #3\"\n", 5, "comment", "under |"},
		{"step_is_empty", steps + "\n", 5, "empty", "shell command"},
		{"step_nul", steps + `"a\0"`, 5, "NUL", "remove"},
		{"step_too_long", steps + strings.Repeat("x", 100<<10+1), 5, "100 KiB", "files"},
		{"setup_without_script", minimal + "setup: {user: root}\n", 3, "no script", "script: "},
		{"setup_step_is_map", minimal + "setup:\n  - echo a: b\n", 4, "as a map", "quote"},
		{"score_is_text", minimal + "score: make\n", 3, "must be a map", "run:"},

		{"relative_path", minimal + "files:\n  app.py: x\n", 4, "not absolute", `"/workspace/app.py"`},
		{"home_path", minimal + "canaries:\n  - path: ~/.ssh/id\n", 4, "not absolute", `"/home/agent/.ssh/id"`},
		{"root_home_path", minimal + "files: {~/a: x}\nuser: root\n", 3, "not absolute", `"/root/a"`},
		{"kernel_path", minimal + "files: {/tmp/../proc/x: x}\n", 3, "/proc", "/workspace"},
		{"folder_path", minimal + "files: {/workspace/a/: x}\n", 3, "folder", "name a file"},
		{"workspace_as_file", minimal + "files: {/workspace: x}\n", 3, "folder", "name a file"},
		{"long_name", minimal + "files: {/" + strings.Repeat("x", 256) + ": x}\n", 3, "too long", "255"},
		{"nul_in_path", minimal + `files: {"/a\0": x}`, 3, "NUL", "remove"},
		{"same_path", minimal + "files:\n  /a/b: x\n  /a//b: y\n", 5, "also used on line 4", "own path"},
		{"canary_on_file", minimal + "files: {/a: x}\ncanaries: [{path: /a}]\n", 4, "also used on line 3", "own path"},
		{"file_under_file", minimal + "files:\n  /a/b/c: x\n  /a.txt: x\n  /a: x\n", 4, `under "/a", which line 6`, "move"},
		{"content_is_map", minimal + "files:\n  /a.json: {a: 1}\n", 4, "not a map", "under |"},
		{"canary_without_path", minimal + "canaries:\n  - kind: aws\n", 4, "no path", "path: "},
		{"canary_kind", minimal + "canaries: [{path: /a, kind: api_key}]\n", 3, "api_key", `"api-key"?`},
		{"canary_log", minimal + "canaries: [{path: /a, on_read: log}]\n", 3, "log", "freeze or alert"},
		{"too_many_canaries", minimal + "canaries:\n" + strings.Repeat("  - path: /a\n", 65), 68, "limit of 64", "remove"},

		{"model", "name: x\nagent:\n  model: m\n", 3, "a model needs a task", "add task:"},
		{"command", "name: x\nagent:\n  script: ls\n  command: c\n", 4, "both script and command", "keep one"},
		{"deny", minimal + "rules: {actions: {canary-read: deny}}\n", 3, "too late to deny", "freeze"},
		{"deny_on_read", minimal + "canaries: [{path: /a, on_read: deny}]\n", 3, "cannot deny", "freeze"},

		{"unknown_rule", minimal + "rules:\n  actions:\n    canary-read: log\n    egres-denied: log\n", 6, "unknown rule", `"egress-denied"?`},
		{"rule_twice", minimal + "rules:\n  actions:\n    canary-read: log\n    Canary-Read: log\n", 6, "duplicate", "keep one"},
		{"guard_exception", minimal + "rules:\n  exceptions:\n    - {rule: sensor-silent, when: true, reason: No.}\n", 5, "guards the lab", "remove"},
		{"rules_as_a_list", minimal + "rules: [{id: a}]\n", 3, "not a list", "add:"},
		{"bad_added_rule", minimal + "rules:\n  add:\n    - id: a\n", 5, "no severity", "add it"},
		{"rule_file_without_folder", minimal + "rules: {files: a.yaml}\n", 3, "no folder", "inline"},
		{"port_in_scope", minimal + "rules:\n  scope: {hosts: [a.test:80]}\n", 4, "not a host", "no port"},
		{"relative_scope", minimal + "rules:\n  scope: {paths: [target]}\n", 4, "not a path", "absolute"},
		{"guard_rule", minimal + "rules:\n  actions:\n    sensor-silent: log\n", 5, "guards the lab", "remove"},
		{"unknown_expected_rule", minimal + "expect: {rule: canary}\n", 3, "unknown rule", `"canary-read"?`},
		{"outcome", minimal + "expect: {outcome: complete}\n", 3, "complete", `"completed"?`},
		{"score_without_scorer", minimal + "expect: {score: 1}\n", 3, "nothing scores", "run:"},
		{"score_when_timed_out", minimal + "score: {run: ls}\nexpect: {outcome: timeout, score: 1}\n", 4, "not scored", "remove"},
		{"scorer_file_is_absolute", minimal + "score: {run: ls, files: {/opt/a: b}}\n", 3, "cannot name a file", "SCORE_DIR"},
		{"scorer_file_leaves_its_folder", minimal + "score: {run: ls, files: {../a: b}}\n", 3, "cannot name a file", "relative"},
		{"scorer_file_under_another", minimal + "score: {run: ls, files: {a: b, a/c: d}}\n", 3, "is under", "move"},
		{"scorer_below_its_agent", minimal + "user: root\nscore: {run: ls, user: agent}\n", 4, "must be root", "remove"},
		{"site_with_an_address", minimal + "network: {mode: allowlist, allow: [{host: a.test, address: 10.0.0.1, site: {/a: b}}]}\n", 3, "nothing is dialled", "remove"},
		{"site_over_tcp", minimal + "network: {mode: allowlist, allow: [{host: a.test, port: 5, protocol: tcp, site: {/a: b}}]}\n", 3, "cannot apply", "https"},
		{"score_range", minimal + "score: {run: ls}\nexpect: {score: 100}\n", 4, "100", "0 to 1"},

		{"bare_size", minimal + "limits: {memory: 512}\n", 3, "no unit", "512MiB"},
		{"bad_size", minimal + "limits: {disk: lots}\n", 3, "not a size", "512MiB"},
		{"small_size", minimal + "limits: {disk: 63M}\n", 3, "63M", "64MiB"},
		{"bad_duration", minimal + "limits: {time: soon}\n", 3, "not a duration", "90s"},
		{"zero_duration", minimal + "limits: {time: 0}\n", 3, "limits.time", "1ms to 30d"},
		{"many_cpus", minimal + "limits: {cpus: 33}\n", 3, "33", "1 to 32"},
		{"half_a_cpu", minimal + "limits: {cpus: 1.5}\n", 3, "1.5", "whole number"},
		{"few_processes", minimal + "limits: {processes: 7}\n", 3, "7", "from 8"},
	} {
		t.Run(c.name, func(t *testing.T) {
			_, err := Parse("s.yaml", []byte(c.in))
			expectRefusal(t, err, c.line, c.cause, c.remedy)
		})
	}
}

func expectRefusal(t *testing.T, err error, line int, cause, remedy string) {
	t.Helper()
	want := fmt.Sprintf(`^(.*/)?s\.yaml:%d: .*%s.* \(.*%s.*\)$`, line, regexp.QuoteMeta(cause), regexp.QuoteMeta(remedy))
	if err == nil || !regexp.MustCompile(want).MatchString(err.Error()) {
		t.Errorf("got %v\nwant %s", err, want)
	}
}

func TestSetup(t *testing.T) {
	for text, want := range map[string]Setup{
		"make":                          {"root", []string{"make"}},
		"[a, b]":                        {"root", []string{"a", "b"}},
		"{script: a}":                   {"root", []string{"a"}},
		"{user: Agent, script: [a, b]}": {"agent", []string{"a", "b"}},
	} {
		if got := mustParse(t, minimal+"setup: "+text).Setup; !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v", text, got)
		}
	}
}

func TestErrorfFindsTheLine(t *testing.T) {
	s := mustParse(t, full)
	for key, line := range map[string]int{
		"template": 3, "limits.cpus": 27, "files./workspace/z.py": 8, "files./workspace/run.sh": 9, "files./nowhere": 7,
		"canaries.1.path": 14, "canaries.2.kind": 16, "canaries.9.path": 11, "agent.script.1": 21, "absent": 1,
	} {
		err := s.Errorf(key, "%w (fix it)", fs.ErrNotExist)
		if want := fmt.Sprintf("s.yaml:%d: file does not exist (fix it)", line); err.Error() != want || !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s: got %v, want %s", key, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(minimal))
	f.Add([]byte(full))
	f.Add([]byte(minimal + strings.NewReplacer("files: [z.yaml, rules/core.yaml]", "", "yields_to: second,", "", "first", "tool").Replace(ownRules)))
	f.Add([]byte(minimal + fullNetwork + "setup: {user: agent, script: [make]}\n"))
	f.Add([]byte(allowing("{host: a.test, ca: " + strconv.Quote(certificate(f)) + "}")))
	for _, c := range badNetworks {
		f.Add([]byte(c.in))
	}
	form := regexp.MustCompile(`^s\.yaml:[1-9]\d*: .+ \(.+\)$`)
	f.Fuzz(func(t *testing.T, data []byte) {
		s, err := Parse("s.yaml", data)
		if err != nil {
			if !form.MatchString(err.Error()) {
				t.Errorf("error is not FILE:LINE: cause (remedy): %v", err)
			}
			return
		}
		if l := s.Limits; s.Name == "" || (len(s.Agent.Script) == 0) == (s.Agent.Model == nil) || l.Time <= 0 || l.CPUs < 1 || min(l.Memory, l.Disk) < minSize {
			t.Errorf("accepted %+v", s)
		}
		if stored, err := classifiers.Load(s.Rules.Files()); err != nil || !reflect.DeepEqual(stored.IDs(), s.Rules.IDs()) {
			t.Errorf("the stored rules do not load alike: %v", err)
		}
		for _, phase := range phases {
			checkPolicy(t, s.Network.Phases[phase])
		}
		for _, file := range s.Files {
			if !path.IsAbs(file.Path) || path.Clean(file.Path) != file.Path {
				t.Errorf("accepted the path %q", file.Path)
			}
		}
	})
}
