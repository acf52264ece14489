package evidence

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"amberlab/monitor/event"
	"amberlab/monitor/journal"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// put makes a file, or replaces one that is read-only.
func put(t *testing.T, path, content string) {
	t.Helper()
	_ = os.Remove(path)
	must(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644)))
}

func get(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	return string(content)
}

var (
	started  = event.Event{Kind: event.KindRunStart, Run: &event.Run{Scenario: "sample", VMM: "qemu"}}
	stepped  = event.Event{Kind: event.KindStepStart, Phase: event.PhaseAgent, Command: "true"}
	tripped  = event.Event{Kind: event.KindFinding, Finding: &event.Finding{Rule: "canary-read", Action: event.ActionFreeze}}
	finished = event.Event{Kind: event.KindRunEnd, Run: &event.Run{Outcome: event.OutcomeCompleted}}
)

// record writes a run's journal, and returns what Seal takes.
func record(t *testing.T, f Folder, events ...event.Event) (*Result, journal.Position) {
	t.Helper()
	w, err := journal.Create(f.Path(JournalFile))
	must(t, err)
	result := NewResult(f)
	for _, e := range events {
		must(t, w.Append(&e))
		result.Add(&e)
	}
	must(t, w.Close())
	return result, w.Position()
}

func newKey(t *testing.T) *Key {
	t.Helper()
	dir := t.TempDir()
	key, err := LoadKey(filepath.Join(dir, "key"), filepath.Join(dir, "pub"))
	must(t, err)
	return key
}

func noKey() (*Key, error) { return nil, nil }

func sealedRun(t *testing.T) Folder {
	t.Helper()
	f := Folder(t.TempDir())
	put(t, f.Path(RulesDir, "core.yaml"), "rules")
	put(t, f.Path(ConsoleFile), "console")
	must(t, f.Seal(record(t, f, started, finished)))
	return f
}

func TestSealedFolderIsReadOnlyAndVerifiesElsewhere(t *testing.T) {
	f := sealedRun(t)
	must(t, filepath.Walk(string(f), func(path string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() && info.Mode() != 0o444 {
			t.Errorf("%s has mode %s", path, info.Mode())
		}
		return err
	}))
	moved := Folder(t.TempDir())
	must(t, os.CopyFS(string(moved), os.DirFS(string(f))))
	must(t, moved.Verify())
	if result, err := moved.Result(); err != nil || result.Evidence != string(moved) || result.Outcome != event.OutcomeCompleted {
		t.Errorf("got %+v, %v", result, err)
	}
}

func TestVerifyNamesEachFault(t *testing.T) {
	f := sealedRun(t)
	put(t, f.Path(RulesDir, "core.yaml"), "Rules")
	must(t, os.Remove(f.Path(ConsoleFile)))
	put(t, f.Path(RulesDir, ManifestFile), "")
	put(t, f.Path("\x1b[2J"), "")
	const want = `\x1b[2J was added, console.log is missing, rules/core.yaml was changed, rules/manifest.json was added`
	if err := f.Verify(); err == nil || !strings.HasSuffix(err.Error(), want) {
		t.Errorf("got  %v\nwant %s", err, want)
	}
}

func TestVerifyFollowsNoLink(t *testing.T) {
	f := sealedRun(t)
	outside := filepath.Join(t.TempDir(), ConsoleFile)
	must(t, errors.Join(os.Rename(f.Path(ConsoleFile), outside), os.Symlink(outside, f.Path(ConsoleFile))))
	if err := f.Verify(); err == nil || !strings.Contains(err.Error(), "console.log was changed (it is not a plain file)") {
		t.Errorf("got %q", err)
	}
}

func TestNewerFormatsAreRefused(t *testing.T) {
	f := sealedRun(t)
	for _, name := range []string{ResultFile, ManifestFile, filepath.Join(SnapshotDir, snapshotFile)} {
		put(t, f.Path(name), `{"format": 2, "id": [], "parts": []}`)
	}
	_, resultErr := f.Result()
	_, snapshotErr := f.Snapshot()
	for _, err := range []error{resultErr, snapshotErr, f.Verify()} {
		if err == nil || !strings.Contains(err.Error(), "format 2") || !strings.Contains(err.Error(), "upgrade") {
			t.Errorf("got %v", err)
		}
	}
}

func TestRecoverSealsEveryStageOfACrash(t *testing.T) {
	type summary struct {
		Outcome         event.Outcome
		Events          uint64
		Gaps            int
		Stdout          string
		Machine, Pieces bool
	}
	for name, c := range map[string]struct {
		crash func(*testing.T, Folder)
		want  summary
	}{
		"no_journal": {func(*testing.T, Folder) {}, summary{Outcome: event.OutcomeIncomplete, Events: 2, Gaps: 1}},
		"torn_header": {
			func(t *testing.T, f Folder) { put(t, f.Path(JournalFile), `{"form`) },
			summary{Outcome: event.OutcomeIncomplete, Events: 2, Gaps: 1},
		},
		"torn_last_event": {func(t *testing.T, f Folder) {
			_, end := record(t, f, started, finished)
			must(t, os.Truncate(f.Path(JournalFile), end.Offset-1))
		}, summary{Outcome: event.OutcomeIncomplete, Events: 3, Gaps: 1}},
		"inside_the_snapshot": {func(t *testing.T, f Folder) {
			record(t, f, started, tripped)
			put(t, f.Path(SnapshotDir, "memory"+packSuffix), "half")
			put(t, f.Path(SnapshotDir, snapshotFile+draftSuffix), "{")
		}, summary{Outcome: event.OutcomeIncomplete, Events: 4, Gaps: 1}},
		"after_the_snapshot": {func(t *testing.T, f Folder) {
			record(t, f, started, tripped)
			freeze(t, f)
		}, summary{Outcome: event.OutcomeFrozen, Events: 4, Gaps: 1, Machine: true, Pieces: true}},
		"after_a_step": {func(t *testing.T, f Folder) {
			result, _ := record(t, f, started, stepped)
			result.Steps[0].Stdout = "only the transcript has this"
			must(t, f.Transcribe(result))
		}, summary{Outcome: event.OutcomeIncomplete, Events: 4, Gaps: 1, Stdout: "only the transcript has this"}},
		"inside_a_checkpoint": {func(t *testing.T, f Folder) {
			record(t, f, started)
			put(t, f.checkpointPath(1, "memory"+packSuffix), "half")
		}, summary{Outcome: event.OutcomeIncomplete, Events: 3, Gaps: 1}},
		"inside_the_result": {func(t *testing.T, f Folder) {
			record(t, f, started, finished)
			put(t, f.Path(ResultFile+draftSuffix), "{")
		}, summary{Outcome: event.OutcomeCompleted, Events: 2}},
		"inside_the_manifest": {func(t *testing.T, f Folder) {
			result, end := record(t, f, started, stepped, finished)
			result.Steps[0].Stdout = "only the result has this"
			must(t, f.Seal(result, end))
			must(t, os.Rename(f.Path(ManifestFile), f.Path(ManifestFile+draftSuffix)))
		}, summary{Outcome: event.OutcomeCompleted, Events: 3, Stdout: "only the result has this"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := Folder(t.TempDir())
			c.crash(t, f)
			key := newKey(t)
			must(t, f.Recover(func() (*Key, error) { return key, nil }))
			seal := get(t, f.Path(ManifestFile))
			must(t, f.Recover(noKey))
			if report, err := f.Check(key.Public()); err != nil || !report.Intact || !report.Recovered {
				t.Errorf("got %+v, %v", report, err)
			}
			if get(t, f.Path(ManifestFile)) != seal || strings.Contains(seal, draftSuffix) {
				t.Errorf("the seal changed, or covers a draft: %s", seal)
			}

			result, err := f.Result()
			must(t, err)
			got := summary{result.Outcome, result.Events, result.Gaps, "", result.Machine != nil, strings.Contains(seal, packSuffix)}
			if step := result.LastStep(); step != nil {
				got.Stdout = step.Stdout
			}
			if diff := cmp.Diff(c.want, got); diff != "" {
				t.Error(diff)
			}
			var last event.Event
			end, err := journal.Walk(f.Path(JournalFile), func(e event.Event) error {
				last = e
				return nil
			})
			if m, _ := f.Manifest(); err != nil || m.Journal != end || last.Run == nil || last.Run.Outcome != result.Outcome {
				t.Errorf("the journal ends at %+v with %+v, and the seal says %+v: %v", end, last, m.Journal, err)
			}
		})
	}
}

func TestRecoverKeepsADamagedTailApart(t *testing.T) {
	f := Folder(t.TempDir())
	record(t, f, started, stepped, finished)
	lines := strings.SplitAfter(strings.Replace(get(t, f.Path(JournalFile)), "true", "tree", 1), "\n")
	put(t, f.Path(JournalFile), strings.Join(lines, ""))
	must(t, errors.Join(f.Recover(noKey), f.Verify()))
	result, err := f.Result()
	if err != nil || !result.Recovered || result.Outcome != event.OutcomeIncomplete || !strings.Contains(result.Reason, "damaged after event 1") {
		t.Errorf("got %+v, %v", result, err)
	}
	if get(t, f.Path(DamagedFile)) != lines[2]+lines[3] || !strings.HasPrefix(get(t, f.Path(JournalFile)), lines[0]+lines[1]) {
		t.Error("some of the journal was lost")
	}
}

func TestRecoverLeavesANewerJournal(t *testing.T) {
	f := Folder(t.TempDir())
	const newer = `{"format":"amberlab-journal","version":2}` + "\n"
	put(t, f.Path(JournalFile), newer)
	if err := f.Recover(noKey); err == nil || f.Sealed() || get(t, f.Path(JournalFile)) != newer {
		t.Errorf("got %v, and sealed is %v", err, f.Sealed())
	}
}

// Work folders that are not runs are recovered too.
func TestRecoverMakesNoFolder(t *testing.T) {
	runs := t.TempDir()
	must(t, Folder(filepath.Join(runs, "absent")).Recover(noKey))
	if all, err := List(runs); err != nil || len(all) > 0 {
		t.Errorf("got %v, %v", all, err)
	}
}
