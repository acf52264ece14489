package evidence

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"amberlab/monitor/event"
	"amberlab/monitor/journal"
	"amberlab/vmm"
)

// Manifest is a run's seal.
type Manifest struct {
	Format  int              `json:"format"`
	ID      string           `json:"id"`
	Journal journal.Position `json:"journal"`
	Machine *Machine         `json:"machine,omitempty"`
	// Key must have signed the manifest. It is empty for a run sealed without one.
	Key PublicKey `json:"key,omitempty"`
	// Files has the SHA-256 of every other file in the folder, by its path there.
	Files map[string]string `json:"files"`
}

// Seal is SealAs with no signature.
func (f Folder) Seal(result *Result, end journal.Position) error { return f.SealAs(nil, result, end) }

// SealAs stores the result, makes every file read-only and writes the manifest,
// signed with key. The journal must be closed, at end.
func (f Folder) SealAs(key *Key, result *Result, end journal.Position) error {
	stored := *result
	stored.Evidence = ""
	if err := WriteJSON(f.Path(ResultFile), stored); err != nil {
		return fmt.Errorf("seal the evidence: %w", err)
	}
	m := Manifest{Format: Format, ID: result.ID, Journal: end, Machine: result.Machine, Key: key.Public()}
	var err error
	if m.Files, err = f.protectAll(); err == nil {
		err = key.writeSigned(f.Path(ManifestFile), forSeal, m)
	}
	if err != nil {
		return fmt.Errorf("seal the evidence: %w", err)
	}
	return nil
}

// protectAll makes every file read-only, and returns their hashes.
func (f Folder) protectAll() (map[string]string, error) {
	hashes, err := f.hashFiles()
	for name := range hashes {
		err = errors.Join(err, Protect(f.Path(name)))
	}
	return hashes, err
}

func (f Folder) hashFiles() (map[string]string, error) {
	hashes := map[string]string{}
	err := fs.WalkDir(os.DirFS(string(f)), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err == nil && name == AnnexDir && entry.IsDir():
			return fs.SkipDir
		case err != nil || entry.IsDir() || name == ManifestFile || name == SignatureFile:
		case !entry.Type().IsRegular():
			err = fmt.Errorf("%s is not a plain file", event.Printable(f.Path(name)))
		default:
			hashes[name], err = vmm.HashFile(f.Path(name))
		}
		return err
	})
	return hashes, err
}

// Manifest reads the seal.
func (f Folder) Manifest() (*Manifest, error) {
	var m Manifest
	return &m, ReadJSON(f.Path(ManifestFile), Format, &m)
}

// Verify checks the folder against its manifest, and names each file that was
// changed, removed or added. The manifest is not signed, so this finds damage
// and mistakes, and not a forger who rewrote it too.
func (f Folder) Verify() error {
	m, err := f.Manifest()
	if err != nil {
		return err
	}
	actual, err := f.hashFiles()
	if err != nil {
		return err
	}
	var faults []string
	for _, name := range slices.Sorted(maps.Keys(m.Files)) {
		if hash, there := actual[name]; !there {
			faults = append(faults, name+" is missing")
		} else if hash != m.Files[name] {
			faults = append(faults, name+" was changed")
		}
		delete(actual, name)
	}
	for _, name := range slices.Sorted(maps.Keys(actual)) {
		faults = append(faults, name+" was added")
	}
	if len(faults) > 0 {
		return fmt.Errorf("the evidence in %s does not match its seal: %s", f, event.Printable(strings.Join(faults, ", ")))
	}
	return nil
}

// Recover seals a run whose supervisor died, up to its last whole record. It
// does nothing to a folder that is sealed or absent.
func (f Folder) Recover(key func() (*Key, error)) error {
	if _, err := os.Stat(string(f)); errors.Is(err, fs.ErrNotExist) || f.Sealed() {
		return nil
	}
	for _, name := range []string{MachineFile, ResultFile, ManifestFile, filepath.Join(SnapshotDir, snapshotFile)} {
		_ = os.Remove(f.Path(name + draftSuffix)) // mostly there is none
	}
	_ = os.Chmod(f.Path(JournalFile), 0o644) // a seal that was cut short left it read-only
	w, err := journal.Resume(f.Path(JournalFile))
	if errors.Is(err, fs.ErrNotExist) {
		w, err = journal.Create(f.Path(JournalFile))
	}
	if err != nil {
		return err
	}
	defer w.Close()
	result, err := f.Result()
	if err != nil {
		return err
	}
	snapshot, err := f.Snapshot()
	if err == nil {
		result.Machine = &snapshot.Machine
	} else if errors.Is(err, fs.ErrNotExist) {
		// Half a snapshot is of no use, and the seal may need its room.
		if err := os.RemoveAll(f.Path(SnapshotDir)); err != nil {
			return err
		}
	}
	if result.Outcome == OutcomeRunning {
		const died = "the supervisor died before the run ended"
		end := result.End(event.OutcomeIncomplete, died, nil)
		if freezer := result.Freezer(); freezer != nil && snapshot != nil {
			end = result.End(event.OutcomeFrozen, freezer.Message, nil)
		}
		for _, e := range []event.Event{{Source: event.SourceLab, Kind: event.KindLoss, Detail: died}, end} {
			if err := w.Append(&e); err != nil {
				return err
			}
			result.Add(&e)
		}
	}
	if err := w.Close(); err != nil {
		return err
	}
	signer, err := key()
	if err != nil {
		return err
	}
	return f.SealAs(signer, result, w.Position())
}
