package withhold

import (
	"os"
	"path"
	"strings"

	"go.yaml.in/yaml/v3"

	"amberlab/replay/evidence"
	"amberlab/replay/examine"
)

// The parts that can be withheld.
const (
	Memory   = "memory"   // the machine's RAM and state, at the freeze and at each checkpoint
	Disk     = "disk"     // its disk, likewise
	TLSKeys  = "tls-keys" // the keys in the capture
	Capture  = "capture"
	Task     = "task"   // the scenario, and the files that it names
	Output   = "output" // the steps' output and the console
	Rules    = "rules"
	Canaries = "canaries" // their values
	Annexes  = "annexes"  // their files, and not that they were made
)

// Parts lists them.
var Parts = []string{Memory, Disk, TLSKeys, Capture, Task, Output, Rules, Canaries, Annexes}

// The groups of files that are no part.
const (
	inJournal = "journal"
	inResult  = "result"
	inOther   = "other"
)

// partOf returns the part or the group that a file belongs to.
func partOf(name string) string {
	name = evidence.WithinMachine(name)
	top, rest, _ := strings.Cut(name, "/")
	stem, _, _ := strings.Cut(path.Base(name), ".")
	switch top {
	case evidence.SnapshotDir, evidence.CheckpointsDir:
		if stem == Disk {
			return Disk
		} else if path.Ext(name) != ".json" {
			return Memory
		}
	case evidence.HandoverDir:
		return Memory // it is of no use without
	case evidence.CanariesFile:
		return Canaries
	case evidence.CaptureFile:
		return Capture
	case evidence.ScenarioFile, evidence.FilesDir:
		return Task
	case evidence.ConsoleFile:
		return Output
	case evidence.RulesDir:
		return Rules
	case evidence.AnnexDir:
		switch annex, file, _ := strings.Cut(rest, "/"); {
		case file == "annex.json" || file == "annex.sig":
		case strings.HasSuffix(annex, "-"+examine.AnnexKind) && file == examine.EnvironmentFile:
			return Memory
		case strings.HasSuffix(annex, "-"+examine.AnnexKind) && file == examine.ContentFile:
			return Disk
		default:
			return Annexes
		}
	case evidence.JournalFile, evidence.DamagedFile:
		return inJournal
	case evidence.ResultFile, evidence.TranscriptFile:
		return inResult
	}
	return inOther
}

// isPacked reports whether a file holds a machine's pages, which are compressed.
func isPacked(name string) bool {
	top, _, _ := strings.Cut(evidence.WithinMachine(name), "/")
	return (top == evidence.SnapshotDir || top == evidence.CheckpointsDir) && partOf(name) != inOther
}

// note remembers the text of a file that goes, to look for it in those that stay.
func (p *Plan) note(part, name string) error {
	if part == Canaries {
		canaries, err := p.run.Canaries()
		for _, canary := range canaries {
			p.needles(part).add(canary.Secret)
		}
		return err
	} else if part != Task && part != Output {
		return nil
	}
	text, err := os.ReadFile(p.Files[name])
	if err != nil || name != evidence.ScenarioFile {
		p.needles(part).add(string(text))
		return err
	}
	var scenario map[string]any
	_ = yaml.Unmarshal(text, &scenario) // the preview names every place that may hold it anyway
	for _, key := range []string{"task", "files", "score", "machines"} {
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
