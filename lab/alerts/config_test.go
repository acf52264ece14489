package alerts

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func load(t *testing.T, text string, beside map[string]string) (*Config, error) {
	dir := t.TempDir()
	for name, content := range beside {
		check(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	check(t, os.WriteFile(filepath.Join(dir, "alerts.yaml"), []byte(text), 0o600))
	return Load(filepath.Join(dir, "alerts.yaml"))
}

func TestABadFileIsExplainedWithoutItsSecrets(t *testing.T) {
	url, signed := "    url: https://hooks.test/"+hidden+"\n", "    secret: "+secret+"\n"
	start := "receivers:\n  - name: a\n"
	good := start + url + signed
	for text, want := range map[string]string{
		"version: 2\nreceivers: []":                            ":1: format version 2",
		"receiver: []":                                         `did you mean "receivers"?`,
		"run_url: https://lab.test\nreceivers: []":             ":1: run_url is not a link",
		start + signed:                                         ":2: receivers.0 has no url",
		start + url:                                            ":2: receivers.0 has no secret",
		start + "    url: hooks.test/" + hidden + "\n":         ":3: receivers.0.url does not give a URL",
		start + "    url: https://a.test/%zz" + hidden + "\n":  ":3: receivers.0.url does not give a URL",
		start + "    url: http://hooks.test/" + hidden + "\n":  ":3: receivers.0.url would send alerts in clear",
		start + url + "    secret: " + hidden:                  ":4: receivers.0.secret does not give a secret",
		start + url + "    secret: whsec_" + hidden:            "at least 24 bytes",
		start + url + "    secret_file: " + hidden:             ":4: receivers.0.secret_file cannot be read: no such file",
		start + url + "    secret_file: .":                     "not a regular file",
		good + "    url_file: x":                               ":5: receivers.0 has both url and url_file",
		good + "    ca_file: alerts.yaml":                      ":5: receivers.0.ca_file holds no certificate",
		good + "    actions: [freze]":                          `:5: receivers.0.actions.0 cannot be "freze" (did you mean "freeze"?)`,
		good + "    rules: []":                                 ":5: receivers.0.rules is empty",
		good + "    labels: {team: }":                          ":5: receivers.0.labels.team is empty",
		good + "    format: https://hooks.test/" + hidden:      ":5: receivers.0.format cannot be",
		good + "    per_minute: 0":                             ":5: receivers.0.per_minute cannot be",
		good + "  - name: a\n" + url + signed:                  ":5: two receivers are named a",
		"receivers:\n  - name: ../a\n" + url + signed:          ":2: receivers.0.name is not a name",
		"receivers: [{name: a, secret:" + secret + "}]":        ":1: unknown key",
		start + "    url: \"https://hooks.test/" + hidden + "": "alerts.yaml:",
	} {
		_, err := load(t, text, nil)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), hidden) {
			t.Errorf("%s\ngot %v, want %q", text, err, want)
		}
	}
}

func TestSecretsMayStandBesideTheFile(t *testing.T) {
	config, err := load(t, "receivers: [{name: a, url_file: url, secret_file: keys}]",
		map[string]string{"url": "https://hooks.test/x\n", "keys": secret + "\n" + otherSecret + "\n"})
	check(t, err)
	if r := config.Receivers[0]; r.url.String() != "https://hooks.test/x" || len(r.signers) != 2 || config.Warnings != nil {
		t.Errorf("got %s, %d secrets and the warnings %q", r.url, len(r.signers), config.Warnings)
	}
}

func TestSecretsThatAllMayReadAreWarnedOf(t *testing.T) {
	l := newLab(t, "{name: a, format: slack, url: 'https://hooks.test/x'}")
	check(t, os.Chmod(DefaultFile(l.home), 0o644))
	config, err := Load(DefaultFile(l.home))
	if check(t, err); len(config.Warnings) != 1 {
		t.Errorf("the warnings are %q", config.Warnings)
	}
}
