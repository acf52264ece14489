package template

import (
	"errors"
	"os"
	"testing"

	"amberlab/replay/evidence"
	"amberlab/scenarios"
	"amberlab/vmm/sparse"
)

func TestImportedTemplateHasAShapeThatAScenarioCanAskFor(t *testing.T) {
	most := ShapeFor(scenarios.LargestMachine())
	for name, c := range map[string]struct {
		claimed Shape
		disk    int64
		fits    bool
	}{
		"the largest":       {most, most.Disk, true},
		"more CPUs":         {Shape{most.CPUs + 1, most.Memory, most.Disk}, most.Disk, false},
		"more memory":       {Shape{1, most.Memory + 1, most.Disk}, most.Disk, false},
		"more disk":         {Shape{1, most.Memory, most.Disk + 1}, most.Disk + 1, false},
		"more than it says": {Shape{1, most.Memory, 1 << 30}, most.Disk, false},
	} {
		made := &Template{Format: format, Shape: c.claimed, Files: map[string]string{}, Dir: t.TempDir()}
		var errs []error
		for _, file := range files {
			size := map[string]int64{memoryFile: c.claimed.Memory, diskFile: c.disk}[file]
			errs = append(errs, os.WriteFile(made.path(file), nil, 0o644), os.Truncate(made.path(file), size))
			hash, err := sparse.Hash(made.path(file))
			made.Files[file], errs = hash, append(errs, err)
		}
		made.ID = hashOf(made.Files)
		if err := errors.Join(append(errs, evidence.WriteJSON(made.path(manifestFile), made))...); err != nil {
			t.Fatal(err)
		}
		if _, err := Unpacked(made.Dir, made.Machine()); (err == nil) != c.fits {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
