package evidence

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

	"amberlab/vmm"
)

// Withholding is an export's signed account of what it left out of a run. Only
// the key that sealed the run can give one: any other could hide events with it.
type Withholding struct {
	Format  int       `json:"format"`
	Created time.Time `json:"created"`
	Key     PublicKey `json:"key"`
	// Seal is the SHA-256 of the run's manifest.
	Seal string `json:"seal"`
	// Parts and Fields are what was asked for.
	Parts  []string `json:"parts"`
	Fields []string `json:"fields"`
	// Removed lists the files that are left out. Reduced has the SHA-256 of those
	// that are there with less in them.
	Removed []string          `json:"removed"`
	Reduced map[string]string `json:"reduced"`
	// Events counts those that stand-ins replace, in a journal of JournalSize bytes.
	Events      uint64 `json:"events"`
	JournalSize int64  `json:"journal_size,omitempty"`
}

// SignWithholding signs w as an account of the run, and writes it into another folder.
func (f Folder) SignWithholding(key *Key, w *Withholding, into Folder) (err error) {
	w.Format, w.Created, w.Key = Format, time.Now().UTC(), key.Public()
	if w.Seal, err = vmm.HashFile(f.Path(ManifestFile)); err != nil {
		return err
	}
	return key.writeSigned(into.Path(WithheldFile), forWithholding, w)
}

// Withheld reads what an export left out, without checking it. It is nil for a whole run.
func (f Folder) Withheld() (*Withholding, error) {
	var w Withholding
	if err := ReadJSON(f.Path(WithheldFile), Format, &w); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return &w, nil
}

// Explain says so if an error came of a file that an export withheld.
func (f Folder) Explain(err error) error {
	missing, ok := errors.AsType[*fs.PathError](err)
	if !ok || !errors.Is(missing, fs.ErrNotExist) {
		return err
	}
	if w, _ := f.Withheld(); w != nil {
		for _, name := range w.Removed {
			if f.Path(name) == filepath.Clean(missing.Path) {
				return fmt.Errorf("this needs %s, which was withheld when run %s was exported (ask for an export that has it)", name, f.ID())
			}
		}
	}
	return err
}
