package evidence

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"amberlab/monitor/event"
	"amberlab/monitor/journal"
)

// Report is what checking a run found. Its text may be a forger's.
type Report struct {
	ID string `json:"id"`
	// Intact says that there are no Faults. Anyone can forge an intact run that
	// is unsigned, or signed with a key of their own.
	Intact bool `json:"intact"`
	// Signed says that Key's signature on the manifest holds.
	Signed    bool      `json:"signed"`
	Key       PublicKey `json:"key,omitempty"`
	Recovered bool      `json:"recovered"`
	// Files and Events count those that are as they were sealed. Events is 0 if
	// the journal has a fault.
	Files    int          `json:"files"`
	Events   uint64       `json:"events"`
	Annexes  []*Annex     `json:"annexes"`
	Withheld *Withholding `json:"withheld,omitempty"`
	Faults   []Fault      `json:"faults"`
}

// Verify is Check for a caller that needs an intact run, whoever signed it.
func (f Folder) Verify() error {
	report, err := f.Check()
	if err == nil && !report.Intact {
		err = f.mismatch(report.Faults)
	}
	return err
}

// Plain returns ErrNotPlain if the folder holds a link, a pipe or a device,
// whatever the state of its seal.
func (f Folder) Plain() error {
	return fs.WalkDir(os.DirFS(string(f)), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && !entry.Type().IsRegular() {
			err = fmt.Errorf("%s is not a plain file; %w (remove it from a copy, and read that)", event.Printable(f.Path(name)), ErrNotPlain)
		}
		return err
	})
}

// Check compares the folder with what was signed, and names each file and event
// that differs. If keys are given, every signature must be by one of them. An
// error says that the check could not be made.
func (f Folder) Check(keys ...PublicKey) (*Report, error) {
	c := &checker{Folder: f, keys: keys, Report: Report{ID: f.ID(), Annexes: []*Annex{}, Faults: []Fault{}}}
	if err := c.run(); err != nil {
		return nil, err
	}
	slices.SortStableFunc(c.Faults, func(a, b Fault) int { return cmp.Compare(a.File, b.File) })
	c.Intact = len(c.Faults) == 0
	return &c.Report, nil
}

type checker struct {
	Folder Folder
	Report
	keys     []PublicKey
	manifest Manifest
	// want has the hash that each file should have, and found those that are there.
	want, found map[string]string
}

func (c *checker) run() error {
	seal, fault, err := c.Folder.readSigned(ManifestFile, forSeal, &c.manifest, &c.manifest.Key)
	if err != nil {
		return err
	}
	m := &c.manifest
	c.ID, c.Recovered, c.Signed = cmp.Or(m.ID, c.ID), m.Recovered, fault == nil && m.Key != ""
	if c.Signed {
		c.Key = m.Key
	}
	if fault != nil {
		c.Faults = append(c.Faults, *fault)
	} else {
		c.require(ManifestFile, m.Key)
	}
	if m.Files == nil {
		if fault == nil {
			c.Faults = append(c.Faults, Fault{File: ManifestFile, Problem: Changed, Detail: "it lists no files"})
		}
		return nil
	}
	if c.found, err = c.Folder.hashFiles(); err != nil {
		return err
	}
	c.want = maps.Clone(m.Files)
	c.pass(ManifestFile)
	if err := c.checkAnnexes(fault == nil); err != nil {
		return err
	}
	c.passFolders()
	if err := c.checkWithholding(hashOf(seal), fault == nil); err != nil {
		return err
	}
	return c.checkFiles()
}

// pass takes a signed file and its signature out of the comparison.
func (c *checker) pass(name string) {
	delete(c.found, name)
	delete(c.found, signaturePath(name))
}

// passFolders takes out the empty folders that are the lab's, or whose files are
// missing or withheld.
func (c *checker) passFolders() {
	names := slices.Sorted(maps.Keys(c.want))
	maps.DeleteFunc(c.found, func(dir, hash string) bool {
		next, _ := slices.BinarySearch(names, dir)
		return hash == emptyFolder && (mayBeEmpty(path.Clean(dir)) || next < len(names) && strings.HasPrefix(names[next], dir))
	})
}

func (c *checker) require(name string, key PublicKey) {
	if len(c.keys) == 0 || slices.Contains(c.keys, key) {
		return
	}
	detail := "it is signed by " + string(key) + ", which is not a required key"
	if key == "" {
		detail = "it is not signed, and a key is required"
	}
	c.Faults = append(c.Faults, Fault{File: name, Problem: Untrusted, Detail: detail})
}

// checkAnnexes passes over them all if the seal that they are tied to is not sound.
func (c *checker) checkAnnexes(sealed bool) error {
	annexes, faults := []*Annex{}, []Fault{{File: AnnexDir + "/"}}
	if sealed {
		var err error
		if annexes, faults, err = c.Folder.annexes(); err != nil {
			return err
		}
		c.Faults = append(c.Faults, faults...)
	}
	// Nothing more can be said of the files in an annex that is not sound.
	for _, fault := range faults {
		annex, _, _ := strings.Cut(strings.TrimPrefix(fault.File, AnnexDir+"/"), "/")
		dir := path.Join(AnnexDir, annex) + "/"
		maps.DeleteFunc(c.found, func(name, _ string) bool { return strings.HasPrefix(name+"/", dir) })
	}
	for _, a := range annexes {
		dir := AnnexDir + "/" + a.Name() + "/"
		c.pass(dir + annexFile)
		c.require(dir+annexFile, a.Key)
		for name, hash := range a.Files {
			c.want[dir+name] = hash
		}
		c.Annexes = append(c.Annexes, a)
	}
	return nil
}

func (c *checker) checkWithholding(seal string, sealed bool) error {
	if c.found[WithheldFile] == "" {
		return nil
	}
	c.pass(WithheldFile)
	var w Withholding
	_, fault, err := c.Folder.readSigned(WithheldFile, forWithholding, &w, &w.Key)
	switch {
	case err != nil:
		return err
	case fault != nil:
	case w.Key == "" || c.manifest.Key != "" && w.Key != c.manifest.Key:
		fault = &Fault{File: WithheldFile, Problem: Added, Detail: "the key that sealed the run has not signed it"}
	case sealed && w.Seal != seal:
		fault = &Fault{File: WithheldFile, Problem: Added, Detail: "it belongs to another seal"}
	}
	if fault != nil {
		c.Faults = append(c.Faults, *fault)
		return nil
	}
	c.Withheld = &w
	for _, name := range w.Removed {
		delete(c.want, name)
	}
	maps.Copy(c.want, w.Reduced)
	if w.Reduced[CaptureFile] != "" && c.manifest.KeylessCapture != "" {
		c.want[CaptureFile] = c.manifest.KeylessCapture
	}
	return nil
}

func (c *checker) checkFiles() error {
	for name, want := range c.want {
		found := c.found[name]
		delete(c.found, name)
		reduced := c.Withheld != nil && c.Withheld.Reduced[name] != ""
		switch {
		case found == "":
			c.Faults = append(c.Faults, Fault{File: name, Problem: Missing})
		case found == notPlain:
			c.Faults = append(c.Faults, Fault{File: name, Problem: Changed, Detail: notPlainDetail})
		case name == JournalFile && (reduced || found != want):
			if err := c.checkJournal(reduced, found == want); err != nil {
				return err
			}
		case found != want:
			c.Faults = append(c.Faults, Fault{File: name, Problem: Changed})
		case name == JournalFile:
			c.Files, c.Events = c.Files+1, c.manifest.Journal.Seq
		case !reduced:
			c.Files++
		}
	}
	for name, hash := range c.found {
		fault := Fault{File: name, Problem: Added}
		if hash == notPlain {
			fault.Detail = notPlainDetail
		}
		c.Faults = append(c.Faults, fault)
	}
	return nil
}

// checkJournal follows the chain to the end that the manifest gives.
func (c *checker) checkJournal(standIns, hashHolds bool) error {
	file, err := os.Open(c.Folder.Path(JournalFile))
	if err != nil {
		return err
	}
	defer file.Close()
	faults, err := journal.Audit(file, c.manifest.Journal, standIns)
	for _, f := range faults {
		detail := f.Note
		if f.Line > 0 {
			detail = strings.TrimSuffix(fmt.Sprintf("line %d: %s", f.Line, f.Note), ": ")
		}
		c.Faults = append(c.Faults, Fault{File: JournalFile, Event: f.First, Last: f.Last, Problem: f.Problem, Detail: detail})
	}
	if len(faults) == 0 && !hashHolds {
		c.Faults = append(c.Faults, Fault{File: JournalFile, Problem: Changed})
	} else if len(faults) == 0 {
		c.Events = c.manifest.Journal.Seq - min(c.Withheld.Events, c.manifest.Journal.Seq)
	}
	return err
}
