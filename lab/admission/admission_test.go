package admission

import (
	"encoding/pem"
	"errors"
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"amberlab/classifiers/yamlfile"
	"amberlab/scenarios"
)

const plain = "name: a\ntask: Work.\nagent: {script: [ls]}\n"

func load(t *testing.T, text string) (*Policy, error) {
	path := filepath.Join(t.TempDir(), "policy.yaml")
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return Load(path)
}

// judge wants a Refusal with some words, or none if those are empty.
func judge(t *testing.T, p *Policy, text, words string) {
	t.Helper()
	s, err := Parse("s.yaml", []byte(text), nil, t.TempDir())
	if err == nil {
		err = p.Check(s)
	}
	if _, refused := errors.AsType[Refusal](err); words == "" && err != nil || words != "" && (!refused || !strings.Contains(err.Error(), words)) {
		t.Errorf("%s\ngot %v, want %q", text, err, words)
	}
}

func allowing(entries string) string {
	return plain + "network: {mode: allowlist, allow: [" + entries + "]}"
}

func TestTheDefaultPolicyIsClosed(t *testing.T) {
	for text, words := range map[string]string{
		plain + "network: {mode: decoy}\nuser: root\ncheckpoints: true": "",
		allowing("{host: api.test, secret: ANY, site: {/a: b}}"):        "",
		allowing("api.test"):  "s.yaml:4: this lab's policy does not allow api.test",
		allowing("pypi"):      "does not allow pypi",
		allowing("anthropic"): "does not allow anthropic",
		allowing("{host: local.test, address: 127.0.0.1}"):                  "does not allow local.test",
		plain + "network: {phases: {score: {mode: allowlist, allow: npm}}}": "does not allow npm",
		plain + "network: {<<: {mode: allowlist, allow: npm}}":              "does not allow npm",
	} {
		judge(t, Default(), text, words)
	}
	for _, limit := range []string{"time: 2h", "cpus: 3", "memory: 5GiB", "disk: 9GiB", "processes: 5000"} {
		judge(t, Default(), plain+"limits: {"+limit+"}", "limits."+strings.Split(limit, ":")[0]+" is")
	}
	for _, limit := range []string{"connections: 10001", "open: 257", "requests: 100001", "queries: 20001", "bytes: 2GiB", "body: 1MiB"} {
		judge(t, Default(), plain+"network: {limits: {"+limit+"}}", "network.limits."+strings.Split(limit, ":")[0]+" is")
	}
}

func TestAnEntryMayOnlyNarrowItsGrant(t *testing.T) {
	p, err := load(t, `
allow:
  - pypi
  - "*.docs.test"
  - {preset: go, modules: [example.test/team]}
  - {preset: anthropic, models: [small, large], tokens: 1000}
  - {host: api.test, protocol: https, methods: [GET, POST], paths: [/v1], secret: API_TOKEN}
  - {host: db.test, port: 5432, protocol: tcp, address: 192.0.2.5}
limits: {cpus: 8}
network_limits: {bytes: 2GiB}
`)
	if err != nil {
		t.Fatal(err)
	}
	server := httptest.NewTLSServer(nil)
	server.Close()
	ca := strconv.Quote(string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	const api, model = "{host: api.test, protocol: https, methods: [GET], paths: [/v1/a]", "{preset: anthropic, models: [small], tokens: 10"
	for entry, words := range map[string]string{
		"pypi, a.docs.test:443, '*.b.docs.test'":                  "",
		"{preset: go, modules: [example.test/team/a]}":            "",
		api + ", secret: {name: API_TOKEN, env: T}}":              "",
		api + "}, " + model + "}":                                 "",
		"{host: db.test:5432, protocol: tcp, address: 192.0.2.5}": "",

		"docs.test":             "does not allow docs.test",
		"'*.test'":              "does not allow *.test",
		"a.docs.test.mine.test": "does not allow",
		"{host: api.anthropic.com, secret: ANTHROPIC_API_KEY}":         "does not allow",
		"{preset: pypi, url: 'https://mine.test'}":                     "entry's url",
		model + ", url: 'https://mine.test'}":                          "entry's url",
		model + ", address: 192.0.2.9}":                                "entry's address",
		"{host: a.docs.test, address: 127.0.0.1}":                      "entry's address",
		"{host: db.test:5432, protocol: tcp}":                          "entry's address",
		api + ", ca: " + ca + "}":                                      "entry's ca",
		"{host: a.docs.test, secret: API_TOKEN}":                       "entry's secret",
		api + ", secret: ANTHROPIC_API_KEY}":                           "entry's secret",
		api + ", secret: {name: API_TOKEN, header: Referer}}":          "entry's secret",
		"{host: api.test:443, methods: GET, paths: /v1}":               "entry's protocol",
		"{host: a.docs.test, protocol: passthrough}":                   "entry's protocol",
		"a.docs.test:22":                                               "entry's ports",
		"{host: api.test, protocol: https, paths: /v1}":                "entry's methods",
		"{host: api.test, protocol: https, methods: GET, paths: /v1a}": "entry's paths",
		"go":                                 "entry's modules",
		"{preset: anthropic, tokens: 10}":    "entry's models",
		model + ", tools: [web_search]}":     "entry's tools",
		model + "000}":                       "entry's tokens",
		"{preset: anthropic, models: small}": "entry's tokens",
		api + ", secret: API_TOKEN}, {host: mine.test, secret: API_TOKEN, site: {/a: b}}": "cannot have the host's secret",
	} {
		judge(t, p, allowing(entry), words)
	}
	judge(t, p, plain+"limits: {cpus: 8}\nnetwork: {limits: {bytes: 2GiB}}", "")
}

func TestABadPolicyNamesItsLine(t *testing.T) {
	for _, text := range []string{"alow: [pypi]", "allow: [pipy]", "limits: {cpu: 2}", "version: 2", "evidence: lots", "allow: [{host: a.test, site: {/a: b}}]"} {
		if _, err := load(t, "qemu: true\n"+text); err == nil || !strings.Contains(err.Error(), "policy.yaml:2: ") {
			t.Errorf("%s: got %v", text, err)
		}
	}
}

func TestAKeyIsRefusedUntilItIsClassified(t *testing.T) {
	for _, c := range []struct {
		tree      keyTree
		key, text string
	}{
		{classified, "checkpoints", "checkpoints: true"},
		{classified["network"]["phases"]["*"]["allow"], "methods", "network: {phases: {setup: {mode: allowlist, allow: [{host: a.test, site: {/a: b}, methods: GET}]}}}"},
	} {
		judge(t, Default(), plain+c.text, "")
		delete(c.tree, c.key)
		judge(t, Default(), plain+c.text, c.key+" is not accepted over HTTP")
		c.tree[c.key] = nil
	}
	// A value that the format later lets be a map has new keys too.
	if root, _ := yamlfile.Parse("", []byte("task: {from: notes.txt}")); classified.unclassified(root) == nil {
		t.Error("a map passed for a single value")
	}
}

func TestTheLibraryNeedsNoGrant(t *testing.T) {
	for _, name := range scenarios.Library() {
		s, err := scenarios.Builtin(name)
		if err == nil {
			err = Default().Check(s)
		}
		if err != nil {
			t.Error(err)
		}
	}
}

func TestOnlyTheFilesThatWereSentCanBeRead(t *testing.T) {
	outside := t.TempDir()
	scratch, secret := filepath.Join(outside, "sent"), filepath.Join(outside, "private", "rules.yaml")
	const rules = "version: 1\nread_only: [/etc/hostname]\n"
	if err := errors.Join(os.Mkdir(scratch, 0o700), os.Mkdir(filepath.Dir(secret), 0o700), os.WriteFile(secret, []byte(rules), 0o600)); err != nil {
		t.Fatal(err)
	}
	t.Chdir(outside)
	for _, form := range []string{
		"rules: {files: %s/rules.yaml}", "network: {mode: decoy, decoy: {sites: {a.test: %s}}}", "score: {run: ls, files: %s}",
		"network: {mode: allowlist, allow: [{host: a.test, site: %s}]}",
	} {
		for _, dir := range []string{"private", "../private", filepath.Dir(secret)} {
			// The scenario's name is no place to look either.
			if _, err := Parse(filepath.Join(outside, "s.yaml"), fmt.Appendf(nil, plain+form, dir), nil, scratch); err == nil {
				t.Errorf(form+" was read", dir)
			}
		}
		s, err := Parse("s.yaml", fmt.Appendf(nil, plain+form, "mine"), map[string][]byte{"mine/rules.yaml": []byte(rules)}, scratch)
		if err != nil || string(s.Named["mine/rules.yaml"]) != rules {
			t.Errorf(form+": %v", "mine", err)
		}
	}
	for _, name := range []string{"", ".", "../x", "a/../../x", secret, "a//b", "a\x00", "mine/rules.yaml/below"} {
		if _, err := Parse("s.yaml", []byte(plain), map[string][]byte{name: nil}, scratch); err == nil {
			t.Errorf("the file %q was taken", name)
		}
	}
	_, err := Parse("s.yaml", []byte(plain+"rules: {files: bad.yaml}"), map[string][]byte{"bad.yaml": []byte("x: 1")}, scratch)
	if err == nil || !strings.Contains(err.Error(), " bad.yaml:1") {
		t.Errorf("got %v, want the name by which the sender knows the file", err)
	}
}

func TestTheRulesThatGuardTheLabCannotBeWeakened(t *testing.T) {
	for _, guard := range []string{"sensor-tamper", "sensor-silent", "witness-mismatch", "vmm-anomaly"} {
		for _, change := range []string{"actions: {%s: log}", "exceptions: [{rule: %s, when: 'true', reason: Mine.}]"} {
			change = fmt.Sprintf(change, guard)
			for _, rules := range []string{"{" + change + "}", "{files: more.yaml}"} {
				_, err := Parse("s.yaml", []byte(plain+"rules: "+rules), map[string][]byte{"more.yaml": []byte("version: 1\n" + change)}, t.TempDir())
				if err == nil || !strings.Contains(err.Error(), "guards the lab") {
					t.Errorf("%s in %s: got %v", change, rules, err)
				}
			}
		}
	}
}

func TestRangesAreBounded(t *testing.T) {
	const whole = `
subnets: {default: 10.0.5.0/24}
container: {enter: chroot /srv, host_paths: /host}
machines:
  agent: {aliases: desk.test}
  db: {networks: {default: 10.0.5.9}, ready: {run: ls, within: 1m}, files: {/a: b}, canaries: [{path: /b}], setup: ls}
  web: {start: ls, after: db, user: root, template: base, limits: {cpus: 2}}
score: {run: ls, machine: db}`
	for text, words := range map[string]string{
		whole:                                "",
		"machines: {a: , b: , c: , d: }":     "s.yaml:4: the range has 5 machines in all, and this lab's policy allows 4",
		"machines: {a: {limits: {cpus: 3}}}": "machines.a.limits.cpus is 3",
		"machines: {a: &a {limits: {cpus: 2}}, b: *a}":      "5 CPUs in all",
		"machines: {a: &a {limits: {memory: 4GiB}}, b: *a}": "8.5 GiB of memory in all",
		"machines: {a: &a {limits: {disk: 8GiB}}, b: *a}":   "18 GiB of disk in all",
	} {
		judge(t, Default(), plain+text, words)
	}
	p, err := load(t, "ranges: {machines: 1}")
	if err != nil {
		t.Fatal(err)
	}
	judge(t, p, plain, "")
	judge(t, p, plain+"machines: {a: }", "allows 1")
}
