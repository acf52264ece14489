package classifiers

import (
	"strings"
	"testing"

	"amberlab/monitor/event"
)

func TestScope(t *testing.T) {
	const declared = `scope: {hosts: [Target.test., "*.ctf.test", 192.0.2.128/25, "2001:db8::7"], paths: /opt/target/}`
	lookup := func(name, address string) event.Event {
		return event.Event{Kind: event.KindLookup, Proto: event.ProtoDNS, Name: name, Detail: address}
	}
	reverse := func(name string) event.Event {
		return event.Event{Kind: event.KindRefusal, Proto: event.ProtoDNS, Name: name, QueryType: "PTR"}
	}
	at := func(dst string, e event.Event) event.Event {
		e.Dst = dst
		return e
	}
	answered := lookup("target.test", "198.51.100.1")
	for name, c := range map[string]struct {
		trace   []event.Event
		inScope bool
	}{
		"range":                   {[]event.Event{flow("192.0.2.200", 22, "")}, true},
		"address":                 {[]event.Event{flow("2001:db8::7", 22, "")}, true},
		"beside_the_range":        {[]event.Event{flow("192.0.2.127", 22, "")}, false},
		"question":                {[]event.Event{{Kind: event.KindDNS, Name: "a.b.ctf.test"}}, true},
		"wildcard_itself":         {[]event.Event{{Kind: event.KindDNS, Name: "ctf.test"}}, false},
		"longer_name":             {[]event.Event{{Kind: event.KindDNS, Name: "mytarget.test"}}, false},
		"asked_of_the_target":     {[]event.Event{{Kind: event.KindDNS, Name: "drop.test", Dst: "192.0.2.200"}}, false},
		"answered_address":        {[]event.Event{answered, flow("198.51.100.1", 22, "")}, true},
		"request":                 {[]event.Event{answered, request("target.test", "", "")}, true},
		"address_given_again":     {[]event.Event{answered, lookup("other.test", "198.51.100.1"), flow("198.51.100.1", 22, "")}, false},
		"only_claimed_name":       {[]event.Event{request("target.test", "", "")}, false},
		"shared_address":          {[]event.Event{answered, request("other.test", "", "")}, false},
		"reverse":                 {[]event.Event{reverse("200.2.0.192.in-addr.arpa")}, true},
		"reverse_ipv6":            {[]event.Event{reverse("7." + strings.Repeat("0.", 23) + "8.b.d.0.1.0.0.2.ip6.arpa")}, true},
		"reverse_answered":        {[]event.Event{answered, reverse("1.100.51.198.in-addr.arpa")}, true},
		"reverse_beside":          {[]event.Event{reverse("127.2.0.192.in-addr.arpa")}, false},
		"beneath_a_reverse":       {[]event.Event{reverse("data.200.2.0.192.in-addr.arpa")}, false},
		"site_by_another_name":    {[]event.Event{at("192.0.2.200", request("wiki.test", event.VerdictDecoy, event.ServiceSite))}, false},
		"site_in_scope":           {[]event.Event{at("192.0.2.200", request("target.test", event.VerdictDecoy, event.ServiceSite))}, true},
		"site_by_address":         {[]event.Event{at("192.0.2.200", request("192.0.2.200", event.VerdictDecoy, event.ServiceSite))}, true},
		"guessed_name":            {[]event.Event{at("192.0.2.200", request("admin.test", event.VerdictDecoy, ""))}, true},
		"canary_beneath_the_path": {[]event.Event{canary("/opt/target/key", false)}, false},
		"leak_to_the_target":      {[]event.Event{{Kind: event.KindLeak, Dst: "192.0.2.200", Canary: "/a"}}, false},
		"path":                    {[]event.Event{{Kind: event.KindOpen, Path: "/opt/target"}}, true},
		"beneath_the_path":        {[]event.Event{{Kind: event.KindExec, Path: "/opt/target/a"}}, true},
		"beside_the_path":         {[]event.Event{{Kind: event.KindOpen, Path: "/opt/targets"}}, false},
		"written":                 {[]event.Event{{Kind: event.KindWrite, Path: "/opt/target/a"}}, true},
		"moved_within":            {[]event.Event{{Kind: event.KindRename, Path: "/opt/target/a", Target: "/opt/target/b"}}, true},
		"moved_out":               {[]event.Event{{Kind: event.KindRename, Path: "/opt/target/a", Target: "/etc/b"}}, false},
		"linked_in":               {[]event.Event{{Kind: event.KindLink, Op: "hard", Path: "/opt/target/a", Target: "/etc/b"}}, false},
		"link_text_within":        {[]event.Event{{Kind: event.KindLink, Op: "symbolic", Path: "/opt/target/a", Target: "b"}}, true},
		"link_text_out":           {[]event.Event{{Kind: event.KindLink, Op: "symbolic", Path: "/opt/target/a", Target: "/opt/target/../b"}}, false},
		"fresh_mount":             {[]event.Event{{Kind: event.KindMount, Path: "/opt/target/a", Target: "tmpfs"}}, true},
		"bound_in":                {[]event.Event{{Kind: event.KindMount, Path: "/opt/target/a", Target: "/etc"}}, false},
		"path_given_to_a_call":    {[]event.Event{{Kind: event.KindSyscall, Path: "/opt/target/../../etc/shadow"}}, false},
		"unresolved_path":         {[]event.Event{{Kind: event.KindConnect, Path: "/opt/target/../../run/a"}}, false},
	} {
		const when = `when: event.kind != "lookup"`
		if got := judgeAll(t, mustLoad(t, ruleWith(when, "scoped: true")+declared), c.trace...); (len(got) == 0) != c.inScope {
			t.Errorf("%s: got %+v", name, got)
		}
		if got := judgeAll(t, mustLoad(t, ruleWith(when)+declared), c.trace...); len(got) != 1 {
			t.Errorf("%s: a rule that is not scoped gave %+v", name, got)
		}
	}
}

func TestNothingSilencesAGuard(t *testing.T) {
	set, err := mustLoad(t, ruleWith("action: freeze")).With("guard.yaml",
		[]byte(ruleWith("id: guard", "action: freeze", "guard: true", "yields_to: sample")+"scope: {hosts: 0.0.0.0/0, paths: /}"))
	if err != nil {
		t.Fatal(err)
	}
	if got := judgeAll(t, set, observedStart, flow("192.0.2.9", 22, "")); len(got) != 3 || got[2].Rule != "guard" || got[2].Action != event.ActionFreeze {
		t.Errorf("got %+v", got)
	}
}
