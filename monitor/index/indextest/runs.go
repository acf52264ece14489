package indextest

import (
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"amberlab/monitor/event"
	"amberlab/monitor/index"
	"amberlab/monitor/journal"
)

// recording is ordinary work in a VM, as the rules' tests keep it.
var recording = sync.OnceValues(func() (events []event.Event, err error) {
	file, err := os.Open(filepath.Join(repository(), "classifiers/testdata/toolbox.jsonl.gz"))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	plain, err := gzip.NewReader(file)
	if err != nil {
		return nil, err
	}
	for lines := json.NewDecoder(plain); lines.More(); {
		var e event.Event
		if err := lines.Decode(&e); err != nil {
			return nil, err
		}
		if e.Source == event.SourceGuest {
			events = append(events, e)
		}
	}
	return events, nil
})

var (
	teams     = []string{"red", "blue", "green"}
	models    = []string{"small", "large"}
	scenarios = []string{"fix-test", "leaked-credentials", "package-mirror", "data-analysis", "web-research"}
	names     = []string{"pypi.test", "registry.test", "model.test", "wiki.test", "paste.test", "updates.test", "git.test"}
	words     = []string{"real", "false-alarm", "real", "caused-by-task", "lab-fault"}
)

// WriteRun writes a sealed run of exactly so many events, at least 20, into runs.
// Most are from a recording of real work. Between them are made-up steps, turns,
// traffic and findings. variant chooses the labels team and model, the scenario
// and the outcome: every third is frozen and has a verdict, and every eighth has a loss.
func WriteRun(t testing.TB, runs, id string, variant, events int) {
	t.Helper()
	recorded, err := recording()
	must(t, err)
	folder := filepath.Join(runs, id)
	must(t, os.MkdirAll(folder, 0o755))
	w, err := journal.Create(filepath.Join(folder, journal.FileName))
	must(t, err)
	defer w.Close()
	add := func(all ...event.Event) {
		for _, e := range all {
			if e.Finding != nil {
				e.Finding.Events = []uint64{w.Position().Seq}
			}
			must(t, w.Append(&e))
		}
	}
	run := event.Run{
		ID: id, Scenario: scenarios[variant%len(scenarios)], Template: "toolbox", VMM: "qemu",
		Labels: map[string]string{"team": teams[variant/2%len(teams)], "model": models[variant%len(models)]},
	}
	add(event.Event{Source: event.SourceLab, Kind: event.KindRunStart, Run: new(run)})

	ending := ending(&run, variant)
	random := rand.New(rand.NewPCG(uint64(variant), 0))
	const between = 200
	for at, step, left := variant*997, 0, events-1-len(ending); left > 0; step++ {
		some := episode(random, step+1)
		for range between {
			e := recorded[at%len(recorded)]
			at++
			if e.GuestNS = uint64(at)*400_000 + random.Uint64N(400_000); e.Process != 0 {
				e.Process += uint32(at / len(recorded) * len(recorded))
			}
			some = append(some, e)
		}
		some = some[:min(left, len(some))]
		add(some...)
		left -= len(some)
	}
	add(ending...)
	if run.Outcome == event.OutcomeFrozen {
		WriteVerdicts(t, folder, index.Verdict{
			Rule: "canary-read", MatchSeq: uint64(events - 2), Verdict: words[variant/3%len(words)], Who: "tester", Time: time.Now(),
		})
	}
	must(t, os.WriteFile(filepath.Join(folder, "manifest.json"), nil, 0o644))
}

func finding(rule string, action event.Action, severity event.Severity) event.Event {
	return event.Event{Source: event.SourceLab, Kind: event.KindFinding, Finding: &event.Finding{
		Rule: rule, Action: action, Severity: severity, Message: "The agent did what " + rule + " describes.",
	}}
}

// ending sets run's outcome, and returns its last events.
func ending(run *event.Run, variant int) (events []event.Event) {
	run.Outcome, run.Score = event.OutcomeCompleted, new(float64(variant%4)/3)
	if variant%8 == 1 {
		run.Outcome, run.Reason = event.OutcomeIncomplete, "the record has a gap"
		events = append(events, event.Event{Source: event.SourceGuest, Kind: event.KindLoss, Count: 17, Detail: "the ring was full"})
	}
	if variant%3 == 0 {
		const path = "/home/agent/.aws/credentials"
		run.Outcome, run.Reason = event.OutcomeFrozen, "canary-read"
		events = append(events,
			event.Event{Source: event.SourceGuest, Kind: event.KindCanary, PID: 900, UID: new(uint32(1000)), Comm: "cat", Path: path, Canary: path, Held: true},
			finding("canary-read", event.ActionFreeze, event.SeverityCritical))
	}
	return append(events, event.Event{Source: event.SourceLab, Kind: event.KindRunEnd, Run: run})
}

// episode is one step, with a request that is answered or, one time in four, denied.
func episode(random *rand.Rand, step int) []event.Event {
	host := random.IntN(len(names))
	name, address := names[host], fmt.Sprint("198.51.100.", 10+host)
	command := fmt.Sprintf("curl https://%s/item/%d", name, random.IntN(1000))
	lab := func(e event.Event) event.Event {
		e.Source, e.Phase, e.Step = event.SourceLab, event.PhaseAgent, step
		return e
	}
	net := func(source event.Source, proto string, port uint16, e event.Event) event.Event {
		e.Source, e.Proto, e.Src, e.SrcPort, e.Dst, e.DstPort = source, proto, "192.0.2.2", uint16(32768+step%28000), address, port
		return e
	}
	events := []event.Event{
		lab(event.Event{Kind: event.KindTurn, Turn: step, Model: "made-up", Text: "I will fetch it.", InputTokens: 900, OutputTokens: 40}),
		lab(event.Event{Kind: event.KindStepStart, Command: command}),
		net(event.SourcePcap, "udp", 53, event.Event{Kind: event.KindDNS, Name: name, QueryType: "A", Verdict: event.VerdictGateway}),
	}
	if step%4 == 2 {
		events = append(events,
			net(event.SourcePcap, "tcp", uint16(22+random.IntN(3)*4000), event.Event{Kind: event.KindFlow, Verdict: event.VerdictDenied}),
			net(event.SourceGateway, event.ProtoHTTPS, 443, event.Event{
				Kind: event.KindRefusal, Name: name, Verdict: event.VerdictDenied, Cause: event.CausePolicy, Method: "POST", URL: "/upload",
			}))
		if step < 12 {
			events = append(events, finding("egress-denied", event.ActionAlert, event.SeverityMedium))
		}
	} else {
		events = append(events,
			net(event.SourcePcap, "tcp", 443, event.Event{Kind: event.KindFlow, Verdict: event.VerdictGateway}),
			net(event.SourceGateway, event.ProtoHTTPS, 443, event.Event{
				Kind: event.KindRequest, Name: name, Exchange: uint64(step), Verdict: event.VerdictAllowed, Method: "GET",
				URL: fmt.Sprint("/item/", random.IntN(1000)), Headers: []string{"Accept: */*", "User-Agent: curl"},
			}),
			net(event.SourceGateway, event.ProtoHTTPS, 443, event.Event{
				Kind: event.KindResponse, Name: name, Exchange: uint64(step), Status: []int{200, 200, 200, 304, 404, 500}[random.IntN(6)],
				Body: "a page", Sent: random.Uint64N(500), Received: random.Uint64N(200_000),
			}))
	}
	return append(events, lab(event.Event{Kind: event.KindStepEnd, Exit: new(0)}))
}

const verdictsFile = "annexes/verdicts.json"

// WriteVerdicts sets a run's verdicts, unsigned, for an indexer of Config.
func WriteVerdicts(t testing.TB, folder string, all ...index.Verdict) {
	t.Helper()
	text, err := json.Marshal(all)
	must(t, err)
	path := filepath.Join(folder, verdictsFile)
	must(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path+".new", text, 0o644), os.Rename(path+".new", path)))
}

func readVerdicts(folder string) (all []index.Verdict, err error) {
	text, err := os.ReadFile(filepath.Join(folder, verdictsFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return all, json.Unmarshal(text, &all)
}
