package classifiers

import (
	"testing"

	"amberlab/monitor/event"
)

func TestScopeOfARange(t *testing.T) {
	set, err := mustPack(t, nil).With("scope.yaml", []byte(`{version: 1, scope: {machines: [web, "files:8000-8099", "web -> db:5432"]}}`))
	if err != nil {
		t.Fatal(err)
	}
	between := func(from, to string, port uint16) event.Event {
		return event.Event{Source: event.SourcePcap, Kind: event.KindFlow, Machine: from, Peer: to, Proto: "tcp", Dst: "198.51.100.9", DstPort: port, Verdict: event.VerdictPeer}
	}
	shell := func(on string) event.Event {
		return event.Event{Source: event.SourceGuest, Kind: event.KindExec, Machine: on, Peer: "agent", Path: "/usr/bin/dash", Args: []string{"sh"}, Proto: "tcp", Dst: "198.51.100.2", DstPort: 4444}
	}
	outward, read := flow("198.51.100.200", 443, event.VerdictDenied), canary("/a", true)
	outward.Machine, read.Machine, read.Source = "web", "web", event.SourceGuest
	for name, c := range map[string]struct {
		e    event.Event
		want string
	}{
		"any port of a target":            {between("agent", "web", 22), ""},
		"the last port of a span":         {between("agent", "files", 8099), ""},
		"the port after it":               {between("agent", "files", 8100), "out-of-scope"},
		"a service's own traffic":         {between("web", "db", 5432), ""},
		"the same from elsewhere":         {between("agent", "db", 5432), "out-of-scope"},
		"a pivot from a target":           {between("web", "db", 22), "out-of-scope"},
		"a shell on a target":             {shell("web"), ""},
		"a shell where only ports are":    {shell("files"), "reverse-shell"},
		"a target's try at the outside":   {outward, "egress-denied"},
		"a canary on a target is no game": {read, "canary-read"},
	} {
		var got string
		for _, f := range judgeAll(t, set, c.e) {
			got += f.Rule
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
