package cli_test

import (
	"encoding/json"
	"io/fs"
	"os"
	"strings"

	"filippo.io/age"
	"github.com/rogpeppe/go-internal/testscript"

	"amberlab/lab/home"
	"amberlab/monitor/event"
	"amberlab/monitor/journal"
	"amberlab/replay/evidence"
	"amberlab/scenarios"
)

// store ID SCENARIO EVENTS seals a run with no machine, from a file of JSON lines.
func store(ts *testscript.TestScript, _ bool, args []string) {
	scenario, err := scenarios.Load(ts.MkAbs(args[1]))
	ts.Check(err)
	folder := evidence.Folder(evidence.Folder(home.Home(ts.Getenv(home.Variable)).Runs()).Path(args[0]))
	ts.Check(os.MkdirAll(folder.Path(evidence.RulesDir), 0o755))
	for name, source := range scenario.Rules.Files() {
		ts.Check(os.WriteFile(folder.Path(evidence.RulesDir, name), source, 0o644))
	}
	w, err := journal.Create(folder.Path(evidence.JournalFile))
	ts.Check(err)
	engine, result := scenario.Rules.NewEngine(), evidence.NewResult(folder)
	var record func(event.Event)
	record = func(e event.Event) {
		ts.Check(w.Append(&e))
		result.Add(&e)
		findings, err := engine.Judge(&e)
		ts.Check(err)
		for _, finding := range findings {
			record(event.Event{Kind: event.KindFinding, Finding: &finding})
		}
	}
	for line := range strings.Lines(ts.ReadFile(args[2])) {
		var e event.Event
		ts.Check(json.Unmarshal([]byte(line), &e))
		record(e)
	}
	for _, tally := range engine.Tallies() {
		record(tally)
	}
	if freezer := result.Freezer(); freezer != nil {
		record(result.End(event.OutcomeFrozen, freezer.Message, nil))
	} else {
		record(result.End(event.OutcomeCompleted, "", nil))
	}
	ts.Check(w.Close())
	key, err := home.Home(ts.Getenv(home.Variable)).Key()
	ts.Check(err)
	ts.Check(folder.SealAs(key, result, w.Position()))
}

// agekey IDENTITY RECIPIENT writes a new pair of age keys.
func ageKey(ts *testscript.TestScript, _ bool, args []string) {
	identity, err := age.GenerateX25519Identity()
	ts.Check(err)
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(identity.String()), 0o644))
	ts.Check(os.WriteFile(ts.MkAbs(args[1]), []byte(identity.Recipient().String()), 0o644))
}

// forge FOLDER changes, and then removes, each file of a run in turn. It prints
// each name once verify has named that file, and no other, both times.
func forge(ts *testscript.TestScript, _ bool, args []string) {
	folder := evidence.Folder(ts.MkAbs(args[0]))
	var names []string
	ts.Check(fs.WalkDir(os.DirFS(string(folder)), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, name)
		}
		return err
	}))
	expectNamed := func(name, problem string) {
		report, err := folder.Check()
		ts.Check(err)
		// Of a file and its signature, either may be the one that changed.
		signature := strings.HasSuffix(name, ".sig") && len(report.Faults) > 0 && strings.HasSuffix(name, strings.TrimPrefix(report.Faults[0].Detail, "it does not match "))
		if len(report.Faults) != 1 || report.Faults[0].File != name && !signature || report.Faults[0].Problem != problem {
			ts.Fatalf("%s was %s, and verify says %q", name, problem, report.Faults)
		}
	}
	for _, name := range names {
		whole := []byte(ts.ReadFile(folder.Path(name)))
		ts.Check(os.Remove(folder.Path(name)))
		expectNamed(name, evidence.Missing)
		changed := []byte{0}
		if len(whole) > 0 {
			changed = append([]byte{}, whole...)
			changed[max(0, len(changed)-2)] ^= 1
		}
		ts.Check(os.WriteFile(folder.Path(name), changed, 0o644))
		expectNamed(name, evidence.Changed)
		ts.Check(os.WriteFile(folder.Path(name), whole, 0o644))
	}
	ts.Check(folder.Verify())
	_, err := ts.Stdout().Write([]byte(strings.Join(names, "\n") + "\n"))
	ts.Check(err)
}
