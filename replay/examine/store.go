package examine

import (
	"bufio"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"amberlab/envd/wire"
	"amberlab/replay/evidence"
)

// AnnexKind is that of the annex which holds the examination of a run's freeze.
const AnnexKind = "examination"

// The annex's files. They are apart so that an export can withhold each.
const (
	ProcessesFile = "processes.jsonl"
	// EnvironmentFile is a part of the machine's memory.
	EnvironmentFile = "environment.jsonl"
	ChangesFile     = "changes.jsonl"
	// ContentFile is a part of the machine's disk. It holds each file that has a
	// hash in ChangesFile, in that order.
	ContentFile = "content"
)

// header is the first line of each list. Every later one is a wire.SurveyRecord.
const header = `{"format":"amberlab-examination","version":1}`

// Store writes the examination into a folder, as an annex's files.
func (x *Examination) Store(dir string) error {
	var processes, environment, changes []wire.SurveyRecord
	var content []io.Reader
	for _, p := range x.Processes {
		environment = append(environment, wire.SurveyRecord{Process: &wire.Process{PID: p.PID, Env: p.Env}})
		p.Env = nil
		processes = append(processes, wire.SurveyRecord{Process: &p})
	}
	for i := range x.Changes {
		changes = append(changes, wire.SurveyRecord{Change: &x.Changes[i]})
		for _, f := range sides(&x.Changes[i]) {
			if r := x.Content(f); r != nil {
				content = append(content, r)
			}
		}
	}
	return errors.Join(
		storeList(filepath.Join(dir, ProcessesFile), processes, x.ProcessOmissions),
		storeList(filepath.Join(dir, EnvironmentFile), environment, nil),
		storeList(filepath.Join(dir, ChangesFile), changes, x.FileOmissions),
		create(filepath.Join(dir, ContentFile), func(w io.Writer) error {
			_, err := io.Copy(w, io.MultiReader(content...))
			return err
		}),
	)
}

func storeList(path string, records []wire.SurveyRecord, omissions []string) error {
	for _, omission := range omissions {
		records = append(records, wire.SurveyRecord{Omission: omission})
	}
	return create(path, func(w io.Writer) error {
		_, err := fmt.Fprintln(w, header)
		for i := 0; i < len(records) && err == nil; i++ {
			err = json.NewEncoder(w).Encode(records[i])
		}
		return err
	})
}

func create(path string, fill func(io.Writer) error) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	w := bufio.NewWriter(file)
	return errors.Join(fill(w), w.Flush(), file.Close())
}

// Stored returns the annex that holds a run's examination, or nil: the first by
// the key that sealed the run, or else the first by any, which may be a forger's.
func Stored(run evidence.Folder) (*evidence.Annex, error) {
	if !run.Sealed() {
		return nil, nil
	}
	all, err := run.Annexes(AnnexKind)
	if len(all) == 0 {
		return nil, err
	}
	seal, err := run.Manifest()
	if err != nil {
		return nil, err
	}
	return all[max(0, slices.IndexFunc(all, func(a *evidence.Annex) bool { return a.Key == seal.Key }))], nil
}

// Load reads what is left of an examination in an annex, checked against the
// annex's signature.
func Load(annex *evidence.Annex) (*Examination, error) {
	x := &Examination{Annex: annex, content: map[string]*io.SectionReader{}}
	if err := x.load(); err != nil {
		return nil, errors.Join(fmt.Errorf("read the examination in %s: %w", annex.Dir, err), x.Close())
	}
	return x, nil
}

func (x *Examination) load() error {
	environment := &Examination{Annex: x.Annex}
	defer environment.Close()
	hasProcesses, err1 := x.loadList(ProcessesFile, &x.ProcessOmissions)
	hasChanges, err2 := x.loadList(ChangesFile, &x.FileOmissions)
	hasEnvironment, err3 := environment.loadList(EnvironmentFile, new([]string))
	content, err4 := x.open(ContentFile)
	if err := errors.Join(err1, err2, err3, err4); err != nil {
		return err
	}
	x.NoEnvironment, x.NoContent = !hasEnvironment, content == nil
	if hasProcesses && x.Processes == nil {
		x.Processes = []wire.Process{}
	}
	if hasChanges && x.Changes == nil {
		x.Changes = []wire.Change{}
	}
	for i := range min(len(x.Processes), len(environment.Processes)) {
		if p := &x.Processes[i]; p.PID == environment.Processes[i].PID {
			p.Env = environment.Processes[i].Env
		}
	}
	defer x.sort()
	if content == nil {
		return nil
	}
	// No content is shared, so no more can be extracted than the annex holds.
	var at int64
	for i := range x.Changes {
		for _, f := range sides(&x.Changes[i]) {
			if f.SHA256 == "" {
				continue
			}
			if f.Size > content.Size()-at {
				return fmt.Errorf("%s is shorter than its files", ContentFile)
			}
			x.content[f.SHA256] = io.NewSectionReader(content, at, f.Size)
			at += f.Size
		}
	}
	return nil
}

// open returns nil for a file that was withheld.
func (x *Examination) open(name string) (*io.SectionReader, error) {
	file, err := os.OpenFile(filepath.Join(x.Annex.Dir, name), os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	x.files = append(x.files, file)
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a plain file", name)
	}
	sum := sha256.New()
	size, err := io.Copy(sum, file)
	if err == nil && hex.EncodeToString(sum.Sum(nil)) != x.Annex.Files[name] {
		err = fmt.Errorf("%s has changed since it was signed (copy it again from a backup)", name)
	}
	return io.NewSectionReader(file, 0, size), err
}

func (x *Examination) loadList(name string, omissions *[]string) (there bool, err error) {
	file, err := x.open(name)
	if file == nil || err != nil {
		return false, err
	}
	lines := bufio.NewScanner(file)
	lines.Buffer(nil, 2*wire.MaxSurveyRecord)
	if !lines.Scan() || lines.Text() != header {
		return false, fmt.Errorf("%s is damaged, or from a newer amberlab (upgrade amberlab)", name)
	}
	for err == nil && lines.Scan() {
		_, err = x.add(lines.Bytes(), omissions)
	}
	if err = errors.Join(err, lines.Err()); err != nil {
		return false, fmt.Errorf("%s: %w", name, err)
	}
	return true, nil
}
