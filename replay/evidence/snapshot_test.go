package evidence

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"amberlab/vmm"
)

var frozenContent = [3]string{strings.Repeat("m", 9000) + "changed", "state", strings.Repeat("\x00", 5000)}

func machineFiles(t *testing.T, content [3]string) vmm.Snapshot {
	t.Helper()
	dir := t.TempDir()
	s := vmm.Snapshot{Memory: filepath.Join(dir, "m"), State: filepath.Join(dir, "s"), Disk: filepath.Join(dir, "d")}
	for i, path := range []string{s.Memory, s.State, s.Disk} {
		put(t, path, content[i])
	}
	return s
}

func savedMachine(t *testing.T) *vmm.Saved {
	t.Helper()
	files, saved := machineFiles(t, frozenContent), &vmm.Saved{}
	t.Cleanup(func() { saved.Close() })
	var errs [3]error
	saved.Memory, errs[0] = os.Open(files.Memory)
	saved.State, errs[1] = os.Open(files.State)
	saved.Disk, errs[2] = os.Open(files.Disk)
	must(t, errors.Join(errs[:]...))
	return saved
}

func freeze(t *testing.T, f Folder) (template vmm.Snapshot) {
	t.Helper()
	template = machineFiles(t, [3]string{strings.Repeat("m", 9007), "the template's state", strings.Repeat("d", 5000)})
	must(t, f.SaveSnapshot(savedMachine(t), template, Machine{TemplateID: "abc"}, 42))
	return template
}

func TestSnapshotComesBackAndChangesNoEvidence(t *testing.T) {
	f := Folder(t.TempDir())
	template := freeze(t, f)
	must(t, f.Seal(record(t, f, started, finished)))
	base := get(t, template.Memory)
	s, err := f.Snapshot()
	must(t, err)
	files, err := f.UnpackSnapshot(s, template, t.TempDir())
	must(t, err)
	if got := [3]string{get(t, files.Memory), get(t, files.State), get(t, files.Disk)}; got != frozenContent || s.Delivered != 42 || s.Machine.TemplateID != "abc" {
		t.Errorf("got %.20q of %+v", got, s)
	}
	if err := f.Verify(); err != nil || get(t, template.Memory) != base {
		t.Errorf("the evidence or the template changed: %v", err)
	}
}

func TestDamagedSnapshotNamesItsPart(t *testing.T) {
	for part, damage := range map[string]func(Folder, *Snapshot){
		"memory": func(f Folder, _ *Snapshot) { put(t, f.Path(SnapshotDir, "memory"+packSuffix), "damaged") },
		"state":  func(f Folder, _ *Snapshot) { must(t, os.Remove(f.Path(SnapshotDir, "state"+packSuffix))) },
		"disk":   func(_ Folder, s *Snapshot) { delete(s.Parts, "disk") },
	} {
		f := Folder(t.TempDir())
		template := freeze(t, f)
		s, err := f.Snapshot()
		must(t, err)
		damage(f, s)
		if _, err := f.UnpackSnapshot(s, template, t.TempDir()); err == nil || !strings.Contains(err.Error(), "machine's "+part) {
			t.Errorf("%s: got %v", part, err)
		}
	}
}

func TestSnapshotCannotOutgrowItsTemplate(t *testing.T) {
	f := Folder(t.TempDir())
	template := freeze(t, f)
	s, err := f.Snapshot()
	must(t, err)
	index := s.Parts["disk"]
	index.Size = 1 << 40
	s.Parts["disk"] = index
	if _, err := f.UnpackSnapshot(s, template, t.TempDir()); err == nil || !strings.Contains(err.Error(), "larger than its template") {
		t.Errorf("got %v", err)
	}
}

func TestFailedSaveLeavesNoSnapshot(t *testing.T) {
	f, saved := Folder(t.TempDir()), savedMachine(t)
	saved.Disk.Close()
	if err := f.SaveSnapshot(saved, machineFiles(t, frozenContent), Machine{}, 0); err == nil {
		t.Error("saved a disk that cannot be read")
	}
	if _, err := os.Stat(f.Path(SnapshotDir)); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the snapshot's folder is left: %v", err)
	}
}
