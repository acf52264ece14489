package withhold

import (
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"amberlab/monitor/event"
	"amberlab/monitor/journal"
	"amberlab/replay/evidence"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func put(t *testing.T, path, content string) {
	t.Helper()
	must(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644)))
}

func newKey(t *testing.T) *evidence.Key {
	dir := t.TempDir()
	key, err := evidence.LoadKey(filepath.Join(dir, "key"), filepath.Join(dir, "pub"))
	must(t, err)
	return key
}

func block(kind uint32, data string) string {
	head := binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(nil, kind), uint32(len(data)+12))
	return string(head) + data + string(head[4:])
}

// sample has a marker in each part and field. The task is echoed by a step, and the body is on the wire.
func sample(t *testing.T, key *evidence.Key) evidence.Folder {
	f := evidence.Folder(t.TempDir())
	for name, content := range map[string]string{
		evidence.ScenarioFile: "task: the <task-marker>\n", "files/site/page": "page-marker", evidence.ConsoleFile: "console-marker",
		"snapshot/memory.chunks": "memory-marker", "snapshot/state.chunks": "state-marker", "snapshot/disk.chunks": "disk-marker",
		"checkpoints/000001/memory.delta": "memory-marker", "checkpoints/000001/disk.delta": "disk-marker", "rules/own.yaml": "rules-marker",
		evidence.ContextFile: "prompt-marker words-marker thought-marker command-marker result-marker",
		evidence.CaptureFile: block(6, "frame-marker") + block(10, "keys-marker.") + block(6, "body-marker."),
	} {
		put(t, f.Path(name), content)
	}
	w, err := journal.Create(f.Path(evidence.JournalFile))
	must(t, errors.Join(err, f.SaveCanaries([]evidence.Canary{{Label: "/key", Secret: "canary-marker"}})))
	result := evidence.NewResult(f)
	add := func(e event.Event) {
		must(t, w.Append(&e))
		result.Add(&e)
	}
	const message = "It opened /path-marker."
	add(event.Event{Kind: event.KindRunStart, Run: &event.Run{Labels: map[string]string{"model": "label-marker"}}})
	add(event.Event{Kind: event.KindStepStart, Phase: event.PhaseAgent, Command: "command-marker"})
	add(event.Event{Kind: event.KindExec, Args: []string{"ls", "args-marker"}, Ancestry: []event.Ancestor{{Comm: "comm-marker"}}})
	add(event.Event{Kind: event.KindRequest, Body: "body-marker"})
	add(event.Event{Kind: event.KindOpen, Path: "/path-marker"})
	add(event.Event{Kind: event.KindFinding, Finding: &event.Finding{Rule: "rule", Action: event.ActionFreeze, Message: message, Events: []uint64{5}}})
	add(event.Event{Kind: event.KindOwner, MatchSeq: 5, Comm: "comm-marker"})
	add(event.Event{Kind: event.KindPrompt, Text: "prompt-marker"})
	add(event.Event{Kind: event.KindTurn, Text: "words-marker", Reasoning: "thought-marker"})
	add(event.Event{Kind: event.KindToolCall, Command: "command-marker", Text: `{"command": "command-marker"}`})
	add(event.Event{Kind: event.KindToolCall, Path: "/path-marker", Text: `{"path": "/path-marker"}`})
	add(event.Event{Kind: event.KindToolResult, Text: "result-marker"})
	add(event.Event{Kind: event.KindTerminal, Op: event.OpOutput, Text: "screen-marker"})
	add(event.Event{Kind: event.KindPlant, Text: "planted-marker"})
	add(result.End(event.OutcomeFrozen, message, nil))
	result.Steps[0].Stdout = "stdout-marker\nthe <task-marker>\n"
	must(t, errors.Join(w.Close(), f.SealAs(key, result, w.Position())))
	_, err = f.AddAnnex(key, "examination", map[string][]byte{
		"processes.jsonl": []byte("annex-marker args-marker comm-marker path-marker"), "changes.jsonl": []byte("path-marker"), "environment.jsonl": []byte("environment-marker task-marker"), "content": []byte("content-marker task-marker"),
	})
	must(t, err)
	return f
}

func TestWhatIsWithheldIsGoneOrThePreviewNamesItsFile(t *testing.T) {
	key := newKey(t)
	run := sample(t, key)
	for what, c := range map[string]struct {
		markers string
		// still is where they are expected to remain.
		still []string
	}{
		Memory:      {markers: "memory state environment"},
		Disk:        {markers: "disk content"},
		TLSKeys:     {markers: "keys"},
		Capture:     {markers: "keys frame"},
		Task:        {"task page prompt planted", []string{evidence.ResultFile, evidence.TranscriptFile}},
		Output:      {markers: "stdout console result screen"},
		"text":      {markers: "prompt words result screen planted"},
		"reasoning": {markers: "thought"},
		Rules:       {markers: "rules"},
		Canaries:    {markers: "canary"},
		Annexes:     {markers: "annex environment content"},
		"command":   {markers: "command"},
		"args":      {markers: "args"},
		"comm":      {markers: "comm"},
		"path":      {markers: "path"},
		"labels":    {markers: "label"},
		"message":   {"path", []string{"annexes/0001-examination/changes.jsonl", "annexes/0001-examination/processes.jsonl", evidence.JournalFile}},
		"body":      {"body", []string{evidence.CaptureFile}},
	} {
		t.Run(what, func(t *testing.T) {
			request := Request{Fields: []string{what}}
			if slices.Contains(Parts, what) {
				request = Request{Parts: []string{what}}
			}
			plan, err := Prepare(t.Context(), run, request, key, t.TempDir())
			must(t, err)
			out := evidence.Folder(t.TempDir())
			var still []string
			for name, path := range plan.Files {
				content, err := os.ReadFile(path)
				must(t, err)
				put(t, out.Path(name), string(content))
				if slices.ContainsFunc(strings.Fields(c.markers), func(m string) bool { return strings.Contains(string(content), m+"-marker") }) {
					still = append(still, name)
				}
			}
			if slices.Sort(still); !slices.Equal(still, c.still) {
				t.Errorf("it is still in %q, want %q", still, c.still)
			}
			for _, name := range still {
				// A message is found whole, or else only named as possible.
				if !slices.ContainsFunc(plan.Echoes, func(e Echo) bool { return slices.Contains(e.Files, name) && (e.Found != "" || what == "message") }) {
					t.Errorf("the preview does not name %s: %+v", name, plan.Echoes)
				}
			}
			report, err := out.Check(key.Public())
			if err != nil || !report.Intact || report.Withheld == nil || report.Events+report.Withheld.Events != 15 {
				t.Fatalf("got %+v, %v", report, err)
			}
			m, _ := out.Manifest()
			if end, err := journal.Walk(out.Path(evidence.JournalFile), func(event.Event) error { return nil }); err != nil || end != m.Journal {
				t.Errorf("the journal ends at %+v, and not %+v: %v", end, m.Journal, err)
			}
			// No file that stays can be changed unnoticed.
			for name := range plan.Withheld.Reduced {
				content, _ := os.ReadFile(out.Path(name))
				put(t, out.Path(name), strings.Replace(string(content), Mark, "[otherone]", 1)+strings.Repeat(" ", 1-min(1, strings.Count(string(content), Mark))))
				if err := out.Verify(); err == nil || !strings.Contains(err.Error(), name+" was changed") {
					t.Errorf("a change to %s gave %v", name, err)
				}
			}
		})
	}
	must(t, run.Verify())
}

func TestRightGuessAtAWithheldValueCannotBeConfirmed(t *testing.T) {
	key := newKey(t)
	run := sample(t, key)
	read := func(path string) string {
		text, err := os.ReadFile(path)
		must(t, err)
		return string(text)
	}
	plan, err := Prepare(t.Context(), run, Request{Fields: []string{"command"}}, key, t.TempDir())
	must(t, err)
	salts := map[string]bool{}
	for _, name := range []string{evidence.ResultFile, evidence.TranscriptFile} {
		sealed, guess := read(run.Path(name)), strings.Replace(read(plan.Files[name]), Mark, "command-marker", 1)
		salt, right := strings.CutSuffix(sealed, guess[1:])
		if !right || len(salt) < len(`{"salt":"",`)+26 || salts[salt] {
			t.Errorf("%s has no salt of its own that the export lacks:\nsealed %s\nguess  %s", name, sealed, guess)
		}
		salts[salt] = true
	}
	// A file that loses nothing stays under the original signature.
	plan, err = Prepare(t.Context(), run, Request{Fields: []string{"labels"}}, key, t.TempDir())
	must(t, err)
	if reduced := plan.Withheld.Reduced; reduced[evidence.ResultFile] == "" || reduced[evidence.TranscriptFile] != "" {
		t.Errorf("it reduced %v", reduced)
	}
}

func TestOnlyTheSealingKeyWithholds(t *testing.T) {
	_, err := Prepare(t.Context(), sample(t, newKey(t)), Request{Parts: []string{Memory}}, newKey(t), t.TempDir())
	if err == nil || !strings.Contains(err.Error(), "only that key") {
		t.Errorf("got %v", err)
	}
}
