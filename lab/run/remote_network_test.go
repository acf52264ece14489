package run

import (
	"fmt"
	"strings"
	"testing"

	"amberlab/vmm/gateway/policy"
)

func TestNarrowingNeverWidens(t *testing.T) {
	widest := &policy.Policy{Mode: policy.Allowlist, Allow: []*policy.Rule{
		{Host: "*.corp.test", Ports: []uint16{80, 443}},
		{Host: "git.corp.test", Ports: []uint16{443}, Methods: []string{"GET"}},
		{Host: "db.test", Ports: []uint16{5432}},
		{Host: "mirror.test", Ports: []uint16{443}, Service: "pypi"},
	}}
	for asked, want := range map[string]string{
		"":               "none",
		"pypi db.test":   "allowlist mirror.test[443][] db.test[5432][]",
		"A.corp.test:80": "allowlist a.corp.test[80][]",
		"git.corp.test":  "allowlist git.corp.test[443][GET] git.corp.test[80 443][]",
		"*.corp.test":    "allowlist git.corp.test[443][GET] *.corp.test[80 443][]",
		"*.a.corp.test":  "allowlist *.a.corp.test[80 443][]",
		"corp.test":      "refused",
		"*.db.test":      "refused",
		"db.test:22":     "refused",
		"pypi npm":       "refused",
		"{host:db.test}": "refused",
	} {
		got := "refused"
		if narrowed, err := narrow(widest, strings.Fields(asked)); err == nil {
			got = string(narrowed.Mode)
			for _, rule := range narrowed.Allow {
				got += fmt.Sprintf(" %s%v%v", rule.Host, rule.Ports, rule.Methods)
			}
		}
		if got != want {
			t.Errorf("%q gave %s, want %s", asked, got, want)
		}
	}
	if _, err := narrow(&policy.Policy{Mode: policy.Decoy}, []string{"db.test"}); err == nil {
		t.Error("a decoy was narrowed to a real host")
	}
}
