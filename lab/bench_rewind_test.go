package lab_test

import (
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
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

const rewindSteps = 20

// fixSteps are an agent's for a small fix in a new repository.
var fixSteps = []string{
	`git init -q . && git config user.name dev && git config user.email dev@example.test`,
	`printf 'def mean(values):\n    return sum(values) / (len(values) + 1)\n' >stats.py`,
	`printf 'import unittest, stats\nclass T(unittest.TestCase):\n    def test_mean(self): self.assertEqual(stats.mean([2, 4]), 3)\n' >test_stats.py`,
	`git add . && git commit -qm 'Add mean'`,
	`ls -la`,
	`git log --stat`,
	`cat test_stats.py`,
	`! python3 -m unittest`,
	`grep -rn mean --include='*.py' .`,
	`cat stats.py`,
	`python3 -c 'import stats; print(stats.mean([2, 4]))'`,
	`sed -i 's/(len(values) + 1)/len(values)/' stats.py`,
	`git diff`,
	`python3 -m unittest`,
	`git status --short`,
	`echo __pycache__/ >.gitignore`,
	`echo 'mean() no longer counts a value too many.' >CHANGES`,
	`git add . && git commit -qm 'Divide by the count'`,
	`git show --stat`,
	`git status`,
}

func repeated(step string) (steps []string) {
	for n := range rewindSteps {
		steps = append(steps, fmt.Sprintf(step, n))
	}
	return steps
}

// BenchmarkCheckpoints compares the space of a task's twenty checkpoints with that
// of one: its last, stored in the same way with none before it.
func BenchmarkCheckpoints(b *testing.B) {
	for _, task := range []struct {
		name  string
		steps []string
		// floor is for a task that does next to nothing, and so shows what any step costs.
		floor bool
	}{
		{"fix", fixSteps, false},
		{"python", repeated(`python3 -c "open('notes', 'a').write('line %d')"`), false},
		{"echo", repeated("echo line %d >>notes; wc -l notes"), true},
	} {
		b.Run(task.name, func(b *testing.B) {
			script, err := json.Marshal(task.steps)
			labtest.Check(b, err)
			source := "name: light\ncheckpoints: true\nagent: {script: " + string(script) + "}"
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
			failed := func(s *evidence.Step) bool { return s.Exit == nil || *s.Exit != 0 }
			if len(result.Checkpoints) != rewindSteps || slices.ContainsFunc(result.Steps, failed) {
				b.Fatalf("got %+v", result)
			}
			folder := evidence.Folder(result.Evidence)
			all, one := spaceOf(b, folder.Path(evidence.CheckpointsDir)), spaceAlone(b, h, folder, rewindSteps)
			pauses.report(b, "checkpoint")
			b.ReportMetric(one/1024, "one-KiB")
			b.ReportMetric(all/1024, "twenty-KiB")
			if b.ReportMetric(all/one, "twenty/one"); all/one >= 2 && !task.floor {
				b.Errorf("twenty checkpoints take %.2f times the space of one, and the target is under 2", all/one)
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
	series, err := evidence.Folder(alone).NewSeries(from.Snapshot(), labtest.Dir(b))
	labtest.Check(b, err)
	defer series.Close()
	labtest.Check(b, series.Add(saved, evidence.Checkpoint{Machine: kept.Machine, Step: at}))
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
