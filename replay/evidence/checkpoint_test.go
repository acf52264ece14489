package evidence

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"amberlab/vmm"
)

func TestEachCheckpointComesBack(t *testing.T) {
	f := Folder(t.TempDir())
	version := func(step At) [3]string {
		return [3]string{strings.Repeat("m", 9000) + step.String()[:1], strings.Repeat("s", 9000/int(step+1)), step.String()[:1] + strings.Repeat("d", 5000)}
	}
	template := machineFiles(t, version(0))
	series, err := f.NewSeries(template, t.TempDir())
	must(t, err)
	defer series.Close()
	steps := []At{1, 2, 10}
	for _, step := range steps {
		files, saved := machineFiles(t, version(step)), &vmm.Saved{}
		saved.Memory, _ = os.Open(files.Memory)
		saved.State, _ = os.Open(files.State)
		saved.Disk, _ = os.Open(files.Disk)
		must(t, errors.Join(series.Add(saved, Checkpoint{Step: step, Seq: uint64(step) * 7}), saved.Close()))
	}
	if got := f.Checkpoints(); !slices.Equal(got, steps) {
		t.Errorf("got the checkpoints %v", got)
	}
	for _, step := range steps {
		kept, err := f.MachineAt(step)
		must(t, err)
		files, err := kept.Unpack(template, t.TempDir())
		must(t, err)
		if got := [3]string{get(t, files.Memory), get(t, files.State), get(t, files.Disk)}; got != version(step) || kept.Seq != uint64(step)*7 {
			t.Errorf("step %d came back as %.20q", step, got)
		}
	}
	for _, at := range []At{AtFreeze, 3} {
		if _, err := f.MachineAt(at); !errors.Is(err, ErrNotKept) || !strings.Contains(err.Error(), "--at 1 to 10") {
			t.Errorf("--at %s gave %v", at, err)
		}
	}
}
