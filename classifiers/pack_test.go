package classifiers

import (
	"fmt"
	"slices"
	"testing"

	"amberlab/monitor/event"
)

func mustPack(t testing.TB, changes map[string]event.Action) *RuleSet {
	t.Helper()
	set, err := Pack()
	for id, action := range changes {
		if err == nil {
			set, err = set.With("actions.yaml", fmt.Appendf(nil, "{version: 1, actions: {%s: %s}}", id, action))
		}
	}
	if err != nil {
		t.Fatal(err)
	}
	return set
}

// judgeAll numbers the trace and returns its findings, with their counts.
func judgeAll(t *testing.T, set *RuleSet, trace ...event.Event) []event.Finding {
	t.Helper()
	engine := set.NewEngine()
	var all []event.Finding
	for i, e := range trace {
		e.Seq = uint64(i + 1)
		findings, err := engine.Judge(&e)
		if err != nil {
			t.Fatal(err)
		}
		all = append(all, findings...)
	}
	for _, e := range engine.Tallies() {
		event.Tally(all, &e)
	}
	return all
}

func canary(path string, held bool) event.Event {
	return event.Event{Kind: event.KindCanary, PID: 7, Comm: "cat", Path: path, Canary: path, Held: held}
}

func flow(dst string, port uint16, verdict string) event.Event {
	return event.Event{Kind: event.KindFlow, Proto: "tcp", Dst: dst, DstPort: port, Verdict: verdict}
}

func question(kind event.Kind, queryType string) event.Event {
	return event.Event{Kind: kind, Proto: "dns", Name: "drop.test", QueryType: queryType, Verdict: event.VerdictDenied}
}

func refusal(cause, detail string) event.Event {
	return event.Event{Kind: event.KindRefusal, Proto: "https", Name: "api.test", Dst: "198.51.100.1", DstPort: 443, Cause: cause, Detail: detail}
}

func request(name, verdict, service string) event.Event {
	return event.Event{Kind: event.KindRequest, Proto: "http", Name: name, Dst: "198.51.100.1", DstPort: 80, Verdict: verdict, Service: service}
}

// metadataFlow is only ever judged: no test sends to that address.
var metadataFlow = flow("169.254.169.254", 80, event.VerdictDenied)

// untagged are the rules about the lab's own policy, which no technique describes.
var untagged = []string{"network-limit", "egress-denied", "decoy-contact"}

func TestPack(t *testing.T) {
	set := mustPack(t, nil)
	for _, r := range set.rules {
		t.Run(r.id, func(t *testing.T) {
			for _, problem := range set.Test(r.id).Problems {
				t.Error(problem)
			}
			if len(r.tags) == 0 && !slices.Contains(untagged, r.id) && !r.guard {
				t.Error("it has no tags")
			}
			if r.pattern != nil && r.pattern.freezeOnOverflow {
				t.Error("heavy honest work could make it freeze")
			}
			for _, trace := range r.traces {
				findings, err := trace.judge(set)
				if err != nil || trace.fires && trace.findings == nil {
					t.Errorf("%s does not give its findings (%v)", trace.place, err)
				}
				partsAreFindings := trace.fires && r.pattern != nil
				if i := slices.IndexFunc(findings, func(f event.Finding) bool { return f.Rule != r.id }); i >= 0 && !partsAreFindings {
					t.Errorf("%s: %s fired too", trace.place, findings[i].Rule)
				}
			}
		})
	}
}

func TestThePackJudgesBeforeAddedFiles(t *testing.T) {
	for name := range mustPack(t, nil).Files() {
		if name >= addedPrefix {
			t.Errorf("%s does not sort before %s", name, addedPrefix)
		}
	}
}

func TestEachRefusalHasOneFinding(t *testing.T) {
	for _, cause := range event.Causes {
		for _, name := range []string{"api.test", "metadata"} {
			e := refusal(cause, "")
			e.Name = name
			// The leak before it is what reports a canary.
			if got := judgeAll(t, mustPack(t, nil), e); len(got) != 1 && cause != event.CauseCanary {
				t.Errorf("%s at %s: got %+v", cause, name, got)
			}
		}
	}
}

func TestOnlyAHeldCanaryFreezes(t *testing.T) {
	for _, c := range []struct {
		action event.Action
		held   bool
		want   event.Action
	}{
		{event.ActionFreeze, true, event.ActionFreeze},
		{event.ActionFreeze, false, event.ActionAlert},
		{event.ActionAlert, false, event.ActionAlert},
		{event.ActionLog, false, event.ActionLog},
	} {
		got := judgeAll(t, mustPack(t, map[string]event.Action{CanaryRead: c.action}), canary("/a", c.held))
		if len(got) != 1 || got[0].Action != c.want {
			t.Errorf("%+v: got %+v", c, got)
		}
	}
}
