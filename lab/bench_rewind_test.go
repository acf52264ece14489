package lab_test

import (
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"testing"

	"amberlab/lab/labtest"
	"amberlab/lab/run"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/scenarios"
)

// BenchmarkCheckpoints compares the space of twenty checkpoints with that of the
// first. It makes one run, whatever -benchtime says.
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
			result, err := run.Run(b.Context(), run.Options{Home: labtest.Home(b), Scenario: scenario, VMM: labtest.VMM(), Progress: io.Discard, Watch: func(e event.Event) {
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
		})
	}
}

func spaceOf(b *testing.B, dir string) (size float64) {
	labtest.Check(b, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			size += float64(info.Size())
		}
		return err
	}))
	return size
}
