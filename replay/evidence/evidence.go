// Package evidence is the folder that a run leaves: its layout, its result,
// its snapshot and the seal that lets it be checked on its own.
//
// While a run lives, its supervisor is the only writer. Once the manifest
// exists the folder is sealed, and nothing in it changes again: only signed
// annexes are added. Text in it may come from the guest, and a folder from
// elsewhere may be a forgery until Check has been given the key to require.
package evidence

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"amberlab/monitor/event"
	"amberlab/monitor/journal"
)

// Format is the version of a run's folder, and of each JSON file in it.
const Format = 1

// The names in a run's folder.
const (
	ScenarioFile   = "scenario.yaml"
	RulesDir       = "rules"
	JournalFile    = journal.FileName
	CaptureFile    = "capture.pcapng"
	ConsoleFile    = "console.log"
	MachineFile    = "machine.json"
	PreflightFile  = "preflight.json"
	MetricsFile    = "vmm-metrics.json"
	ResultFile     = "result.json"
	SnapshotDir    = "snapshot"
	ManifestFile   = "manifest.json"
	SignatureFile  = "manifest.sig"
	TranscriptFile = "transcript.jsonl"
	// ContextFile holds a model's conversation, for a kept machine to go on with.
	ContextFile = HandoverDir + "/context.json"
	// FilesDir holds the files that the scenario names beside itself.
	FilesDir = "files"
	// DamagedFile holds what recovery cut from a damaged journal.
	DamagedFile           = journal.DamagedName
	WithheldFile          = "withheld.json"
	WithheldSignatureFile = "withheld.sig"
	AnnexDir              = "annexes"
)

// Folder is the path of one run's evidence.
type Folder string

// Path returns the path of a name in the folder.
func (f Folder) Path(name ...string) string {
	return filepath.Join(append([]string{string(f)}, name...)...)
}

// ID is the run's id.
func (f Folder) ID() string { return filepath.Base(string(f)) }

// Sealed reports whether the folder has its manifest.
func (f Folder) Sealed() bool {
	_, err := os.Stat(f.Path(ManifestFile))
	return err == nil
}

// Rules returns the rule files that judged the run, by path.
func (f Folder) Rules() (map[string][]byte, error) {
	entries, err := os.ReadDir(f.Path(RulesDir))
	if err != nil {
		return nil, err
	}
	files := map[string][]byte{}
	for _, entry := range entries {
		path := f.Path(RulesDir, entry.Name())
		if !entry.Type().IsRegular() {
			return nil, fmt.Errorf("read %s: it is not a regular file", path)
		}
		if files[path], err = os.ReadFile(path); err != nil {
			return nil, err
		}
	}
	return files, nil
}

// SaveFiles stores the files that the scenario names, by their paths from its folder.
func (f Folder) SaveFiles(files map[string][]byte) error {
	for name, data := range files {
		if !filepath.IsLocal(name) {
			return fmt.Errorf("store the scenario's file %q: it is outside the scenario's folder", name)
		}
		// The manifest is JSON, which can name only UTF-8.
		path := f.Path(FilesDir, event.Text([]byte(name)))
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, data, 0o644)); err != nil {
			return err
		}
	}
	return nil
}

// List returns the runs in a folder of runs, oldest first.
func List(runs string) ([]Folder, error) {
	entries, err := os.ReadDir(runs)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var folders []Folder
	for _, entry := range entries {
		if entry.IsDir() && !strings.HasPrefix(entry.Name(), ".") {
			folders = append(folders, Folder(filepath.Join(runs, entry.Name())))
		}
	}
	return folders, err
}

// ErrNoSuchRun marks a name that picks no run, or more than one.
var ErrNoSuchRun = errors.New("`amberlab runs` lists the runs")

// Find picks a run by its id, by a start or end of its id that no other run
// shares, or by the word "last".
func Find(all []Folder, name string) (Folder, error) {
	if name == "last" && len(all) > 0 {
		return all[len(all)-1], nil
	}
	matches := slices.DeleteFunc(slices.Clone(all), func(f Folder) bool {
		return name == "" || !strings.HasPrefix(f.ID(), name) && !strings.HasSuffix(f.ID(), name)
	})
	switch len(matches) {
	case 0:
		return "", fmt.Errorf("there is no run %q (%w)", name, ErrNoSuchRun)
	case 1:
		return matches[0], nil
	}
	return "", fmt.Errorf("%q fits %d runs (%w)", name, len(matches), ErrNoSuchRun)
}
