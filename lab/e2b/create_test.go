//go:build linux

package e2b

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"amberlab/lab/labtest"
	"amberlab/lab/sandbox"
)

func specOf(t *testing.T, fields string) (sandbox.Spec, error) {
	var asked newSandbox
	labtest.Check(t, json.Unmarshal([]byte(`{"templateID": "base", `+fields+`}`), &asked))
	return asked.spec()
}

func TestWhatIsNotSupportedIsRefusedByName(t *testing.T) {
	for fields, words := range map[string]string{
		`"mcp": {}`:                                    "MCP",
		`"iam": {"tokens": {}}`:                        "workload identity",
		`"volumeMounts": [{}]`:                         "volumes",
		`"pausedRetentionSeconds": 3600`:               "retention",
		`"autoPauseMemory": false`:                     "only a sandbox's files",
		`"timeout": -1`:                                "negative",
		`"metadata": {"amberlab.state": "frozen"}`:     "is the server's",
		`"allow_internet_access": true`:                "whole internet",
		`"network": {"allowOut": ["*"]}`:               "whole internet",
		`"network": {"allowOut": ["::/0"]}`:            "whole internet",
		`"network": {"allowOut": ["192.0.2.0/24"]}`:    "the range 192.0.2.0/24",
		`"network": {"denyOut": ["a.test"]}`:           "no address or range",
		`"network": {"allowPublicTraffic": true}`:      "open to all",
		`"network": {"exposeLocalhostPorts": false}`:   "hiding ports",
		`"network": {"httpsPorts": [8443]}`:            "https_ports",
		`"network": {"maskRequestHost": "a.test"}`:     "mask_request_host",
		`"network": {"dnsServers": ["192.0.2.53"]}`:    "dns_servers",
		`"network": {"egressProxy": {"address": "a"}}`: "proxy",
		`"network": {"rules": {"a.test": []}}`:         "rules that change requests",
	} {
		if _, err := specOf(t, fields); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%s: got %v, want %q", fields, err, words)
		}
	}
}

func TestOnlyWhatIsNamedIsAllowed(t *testing.T) {
	for fields, want := range map[string][]string{
		`"timeout": 5`:                                            nil,
		`"allow_internet_access": false`:                          nil,
		`"network": {"denyOut": ["192.0.2.1"]}`:                   nil,
		`"network": {"allowOut": ["192.0.2.1/32", "192.0.2.2"]}`:  {"192.0.2.1", "192.0.2.2"},
		`"network": {"allowOut": ["*.a.test", "b.test:8", "go"]}`: {"*.a.test", "b.test:8", "go"},
	} {
		if spec, err := specOf(t, fields); err != nil || !cmp.Equal(spec.Allow, want) {
			t.Errorf("%s: got %v, %v", fields, spec.Allow, err)
		}
	}
}

func TestTheDomainIsNeverLeftToTheSDK(t *testing.T) {
	for host, want := range map[string]string{
		"127.0.0.1:7420": "localhost:7420", "[::1]": "localhost", "lab.test:7420": "lab.test:7420", "lab.test": "lab.test", "192.0.2.1:7420": "invalid", "": "invalid",
	} {
		if got := domainOf(&http.Request{Host: host}); got != want {
			t.Errorf("%q gives %q, want %q", host, got, want)
		}
	}
}
