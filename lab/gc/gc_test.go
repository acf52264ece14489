//go:build linux

package gc

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"amberlab/lab/home"
	"amberlab/lab/run"
	"amberlab/lab/template"
	"amberlab/monitor/event"
	"amberlab/monitor/journal"
	"amberlab/replay/evidence"
	"amberlab/vmm"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func store(t *testing.T, path string, v any) {
	t.Helper()
	must(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), evidence.WriteJSON(path, v)))
}

func TestOnlyWhatNothingNeedsIsRemoved(t *testing.T) {
	h := home.Home(t.TempDir())
	must(t, h.Create())
	for i, id := range []string{"unused", "frozen", "stepped", "parent", "held", "newest"} {
		made := template.Template{Format: 1, Name: "base", ID: id, Created: time.Unix(int64(i), 0), VMM: vmm.Identity{SHA256: strings.Repeat("0", 64)}}
		store(t, filepath.Join(h.Templates(), id, "template.json"), made)
	}
	held, err := (&template.Template{Dir: filepath.Join(h.Templates(), "held")}).Hold(t.Context())
	must(t, err)
	defer held.Close()
	add := func(id, parent string, outcome event.Outcome, templateID string, age time.Duration) evidence.Folder {
		run := evidence.Folder(filepath.Join(h.Runs(), id))
		machine := evidence.Machine{TemplateID: templateID}
		if outcome == event.OutcomeFrozen {
			store(t, run.Path(evidence.SnapshotDir, "snapshot.json"), evidence.Snapshot{Format: 1, Machine: machine})
		} else {
			store(t, run.Path(evidence.CheckpointsDir, "000001", "checkpoint.json"), evidence.Checkpoint{Format: 1, Machine: machine, Step: 1})
		}
		if outcome != evidence.OutcomeRunning {
			then := time.Now().Add(-age)
			must(t, errors.Join(run.Seal(&evidence.Result{Format: 1, Outcome: outcome, Parent: parent}, journal.Position{}), os.Chtimes(run.Path(evidence.ManifestFile), then, then)))
		}
		return run
	}
	const old = 2 * time.Hour
	add("1-old", "", event.OutcomeCompleted, "unused", old)
	frozen := add("2-frozen", "", event.OutcomeFrozen, "frozen", old)
	add("3-young", "", event.OutcomeCompleted, "stepped", 0)
	add("4-parent", "", event.OutcomeCompleted, "parent", old)
	add("5-child", "4-parent", event.OutcomeFrozen, "newest", old)
	live := add("6-live", "", evidence.OutcomeRunning, "newest", 0)
	work, err := h.NewWork(t.Context(), live.ID())
	must(t, err)
	defer work.Close()

	expect := func(o Options, refused bool, want string) {
		t.Helper()
		items, err := Plan(h, o)
		must(t, err)
		if err := Apply(t.Context(), h, items); (err != nil) != refused {
			t.Errorf("got %v", err)
		}
		var left []string
		for _, dir := range []string{h.Runs(), h.Templates()} {
			entries, err := os.ReadDir(dir)
			must(t, err)
			for _, entry := range entries {
				left = append(left, entry.Name())
			}
		}
		if got := fmt.Sprint(left); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
	expect(Options{Named: []evidence.Folder{live}}, true, "[1-old 2-frozen 3-young 4-parent 5-child 6-live frozen held newest parent stepped unused]")
	expect(Options{OlderThan: time.Hour}, false, "[2-frozen 3-young 4-parent 5-child 6-live frozen held newest parent stepped]")
	// Naming a run takes its own template along, and no other.
	must(t, held.Close())
	expect(Options{Named: []evidence.Folder{frozen}}, false, "[3-young 4-parent 5-child 6-live held newest parent stepped]")
}

func TestASandboxKeepsOnlyThePauseThatItRestsIn(t *testing.T) {
	h := home.Home(t.TempDir())
	must(t, h.Create())
	var named []evidence.Folder
	for _, id := range []string{"frozen", "over", "paused"} {
		folder := evidence.Folder(filepath.Join(h.Runs(), id))
		store(t, folder.Path(evidence.SnapshotDir, "snapshot.json"), evidence.Snapshot{Format: 1})
		must(t, folder.Seal(&evidence.Result{Format: 1, Outcome: event.OutcomeCompleted, Reason: run.PausedReason}, journal.Position{}))
		if named = append(named, folder); id != "over" {
			store(t, filepath.Join(string(h), "sandboxes", id+".json"), map[string]any{"format": 1, "id": id, "state": id, "kept": id})
		}
	}
	for want, o := range map[string]Options{"[over]": {}, "[frozen over]": {Named: named}} {
		items, err := Plan(h, o)
		must(t, err)
		var removed []string
		for _, item := range items {
			if item.Remove {
				removed = append(removed, item.ID)
			}
		}
		if fmt.Sprint(removed) != want {
			t.Errorf("removed %v, want %s", removed, want)
		}
	}
}
