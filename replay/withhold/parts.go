package withhold

import (
	"os"
	"path"
	"strings"

	"go.yaml.in/yaml/v3"

	"amberlab/replay/evidence"
)

// The parts that can be withheld.
const (
	Memory  = "memory"   // the machine's RAM and state, at the freeze and at each checkpoint
	Disk    = "disk"     // its disk, likewise
	TLSKeys = "tls-keys" // the keys in the capture
	Capture = "capture"
	Task    = "task"   // the scenario, and the files that it names
	Output  = "output" // the steps' output and the console
	Rules   = "rules"
	Annexes = "annexes" // their files, and not that they were made
)

// Parts lists them.
var Parts = []string{Memory, Disk, TLSKeys, Capture, Task, Output, Rules, Annexes}

// The groups of files that are no part.
const (
	inJournal = "journal"
	inResult  = "result"
	inOther   = "other"
)

// partOf returns the part or the group that a file belongs to.
func partOf(name string) string {
	top, rest, _ := strings.Cut(name, "/")
	stem, _, _ := strings.Cut(path.Base(name), ".")
	switch top {
	case evidence.SnapshotDir, evidence.CheckpointsDir:
		if stem == Disk {
			return Disk
		} else if path.Ext(name) != ".json" {
			return Memory
		}
	case evidence.CaptureFile:
		return Capture
	case evidence.ScenarioFile, evidence.FilesDir:
		return Task
	case evidence.ConsoleFile:
		return Output
	case evidence.RulesDir:
		return Rules
	case evidence.AnnexDir:
		if _, file, _ := strings.Cut(rest, "/"); file != "annex.json" && file != "annex.sig" {
			return Annexes
		}
	case evidence.JournalFile, evidence.DamagedFile:
		return inJournal
	case evidence.ResultFile, evidence.TranscriptFile:
		return inResult
	}
	return inOther
}

// note remembers the text of a file that goes, to look for it in those that stay.
func (p *Plan) note(part, name string) error {
	if part != Task && part != Output {
		return nil
	}
	text, err := os.ReadFile(p.Files[name])
	if err != nil || name != evidence.ScenarioFile {
		p.needles(part).add(string(text))
		return err
	}
	var scenario map[string]any
	_ = yaml.Unmarshal(text, &scenario) // the preview names every place that may hold it anyway
	for _, key := range []string{"task", "files", "score"} {
		eachString(scenario[key], p.needles(Task).add)
	}
	return nil
}

func eachString(value any, visit func(string)) {
	switch value := value.(type) {
	case string:
		visit(value)
	case map[string]any:
		for _, member := range value {
			eachString(member, visit)
		}
	}
}
