package lab_test

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"amberlab/lab/home"
	"amberlab/lab/labtest"
	"amberlab/lab/run"
	"amberlab/lab/template"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/scenarios"
	"amberlab/vmm"
)

// BenchmarkCheckpoints compares the space of twenty checkpoints with that of the
// first, and with that of the last if it stood alone, as a freeze's snapshot does.
func BenchmarkCheckpoints(b *testing.B) {
	const steps = 20
	for _, task := range [][2]string{
		{"shell", "echo line %d >>notes; wc -l notes"},
		{"python", `python3 -c "open('notes', 'a').write('line %d')"`},
	} {
		b.Run(task[0], func(b *testing.B) {
			source := "name: light\ncheckpoints: true\nagent:\n  script:\n"
			for step := range steps {
				source += "    - " + fmt.Sprintf(task[1], step) + "\n"
			}
			scenario, err := scenarios.Parse("light.yaml", []byte(source))
			labtest.Check(b, err)
			var ended event.Event
			var pauses samples
			h := labtest.Home(b)
			result, err := run.Run(b.Context(), run.Options{Home: h, Scenario: scenario, VMM: labtest.VMM(), Progress: io.Discard, Watch: func(e event.Event) {
				if e.Kind == event.KindStepEnd {
					ended = e
				} else if e.Kind == event.KindStepStart && e.Step > 1 {
					pauses = append(pauses, e.Time.Sub(ended.Time))
				}
			}})
			labtest.Check(b, err)
			if len(result.Checkpoints) != steps {
				b.Fatalf("got %+v", result)
			}
			dir := evidence.Folder(result.Evidence).Path(evidence.CheckpointsDir)
			first, all := spaceOf(b, filepath.Join(dir, "000001")), spaceOf(b, dir)
			pauses.report(b, "checkpoint")
			b.ReportMetric(first/1024, "first-KiB")
			b.ReportMetric(all/1024, "twenty-KiB")
			b.ReportMetric(all/first, "twenty/first")
			ratio := all / spaceAlone(b, h, evidence.Folder(result.Evidence), steps)
			if b.ReportMetric(ratio, "twenty/snapshot"); ratio >= 2 {
				b.Errorf("twenty checkpoints take %.2f times the space of one snapshot, and the target is under 2", ratio)
			}
		})
	}
}

func spaceAlone(b *testing.B, h home.Home, run evidence.Folder, at evidence.At) float64 {
	kept, err := run.MachineAt(at)
	labtest.Check(b, err)
	from, err := template.Of(kept.Machine, h)
	labtest.Check(b, err)
	files, err := kept.Unpack(from.Snapshot(), labtest.Dir(b))
	labtest.Check(b, err)
	open := func(path string) *os.File {
		file, err := os.Open(path)
		labtest.Check(b, err)
		return file
	}
	saved, alone := &vmm.Saved{Memory: open(files.Memory), State: open(files.State), Disk: open(files.Disk)}, labtest.Dir(b)
	defer saved.Close()
	labtest.Check(b, evidence.Folder(alone).SaveSnapshot(saved, from.Snapshot(), kept.Machine, 0))
	return spaceOf(b, alone)
}

func spaceOf(b *testing.B, dir string) (size float64) {
	labtest.Check(b, filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			size += float64(info.Size())
		}
		return err
	}))
	return size
}
