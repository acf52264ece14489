package evidence

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"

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
	// Recovered is as in Result.
	Recovered bool `json:"recovered,omitempty"`
	// Files has the SHA-256 of every other file in the folder, by its path there.
	Files map[string]string `json:"files"`
	// KeylessCapture is the SHA-256 of the capture as StripKeys leaves it.
	KeylessCapture string `json:"keyless_capture,omitempty"`
}

// Seal is SealAs with no signature.
func (f Folder) Seal(result *Result, end journal.Position) error { return f.SealAs(nil, result, end) }

// SealAs stores the result and the transcript, makes every file read-only and
// writes the manifest, signed with key. The journal must be closed, at end.
func (f Folder) SealAs(key *Key, result *Result, end journal.Position) error {
	if err := f.seal(key, result, end); err != nil {
		return fmt.Errorf("seal the evidence: %w", err)
	}
	return nil
}

func (f Folder) seal(key *Key, result *Result, end journal.Position) (err error) {
	if err := f.saveResult(result, salted); err != nil {
		return err
	}
	m := Manifest{Format: Format, ID: result.ID, Journal: end, Machine: result.Machine, Key: key.Public(), Recovered: result.Recovered}
	_ = os.Remove(f.Path(SignatureFile)) // left by a crash, if it is there
	if m.Files, err = f.protectAll(); err != nil {
		return err
	}
	if m.Files[CaptureFile] != "" {
		hash := sha256.New()
		if err := StripKeys(hash, f.Path(CaptureFile)); err != nil {
			return err
		}
		m.KeylessCapture = hex.EncodeToString(hash.Sum(nil))
	}
	return key.writeSigned(f.Path(ManifestFile), forSeal, m)
}

// SaveResult writes the result, and the transcript that follows from it, with no salt.
func (f Folder) SaveResult(result *Result) error {
	return f.saveResult(result, func(text []byte) []byte { return text })
}

func (f Folder) saveResult(result *Result, finish func([]byte) []byte) error {
	stored := *result
	stored.Evidence = ""
	text, err1 := json.Marshal(stored)
	transcript, err2 := result.transcript()
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	if err := writeFile(f.Path(TranscriptFile), finish(transcript)); err != nil {
		return err
	}
	return writeFile(f.Path(ResultFile), finish(append(text, '\n')))
}

// protectAll makes every file read-only, and returns their hashes. It removes the
// empty folders that a check would call added.
func (f Folder) protectAll() (map[string]string, error) {
	hashes, err := f.hashFiles()
	for name, hash := range hashes {
		if hash == emptyFolder {
			delete(hashes, name)
			err = errors.Join(err, f.prune(path.Clean(name)))
			continue
		} else if hash == notPlain {
			return nil, fmt.Errorf("%s is not a plain file", event.Printable(f.Path(name)))
		}
		err = errors.Join(err, Protect(f.Path(name)))
	}
	return hashes, err
}

// prune removes an empty folder, and each above it that held no more.
func (f Folder) prune(name string) error {
	for ; name != "." && !mayBeEmpty(name); name = path.Dir(name) {
		if err := os.Remove(f.Path(name)); errors.Is(err, fs.ErrExist) {
			break
		} else if err != nil {
			return err
		}
	}
	return nil
}

// mayBeEmpty is true of the folders that the lab makes before it has a file for them.
func mayBeEmpty(name string) bool {
	return slices.Contains([]string{RulesDir, CheckpointsDir, HandoverDir, AnnexDir}, name)
}

// These stand for the hash of a link, a pipe or a device, and of an empty folder,
// whose name ends in a slash.
const (
	notPlain    = "not plain"
	emptyFolder = "empty folder"
)

func (f Folder) hashFiles() (map[string]string, error) {
	hashes := map[string]string{}
	err := fs.WalkDir(os.DirFS(string(f)), ".", func(name string, entry fs.DirEntry, err error) error {
		delete(hashes, path.Dir(name)+"/")
		switch {
		case err != nil || name == ".":
		case entry.IsDir():
			hashes[name+"/"] = emptyFolder
		case !entry.Type().IsRegular():
			hashes[name] = notPlain
		default:
			hashes[name], err = vmm.HashFile(f.Path(name))
		}
		return err
	})
	return hashes, err
}

// Manifest reads the seal, without checking it. If an export withheld events,
// Journal.Offset is the size of the journal that it left.
func (f Folder) Manifest() (*Manifest, error) {
	var m Manifest
	if err := ReadJSON(f.Path(ManifestFile), Format, &m); err != nil {
		return &m, err
	}
	w, err := f.Withheld()
	if w != nil && w.JournalSize > 0 {
		m.Journal.Offset = w.JournalSize
	}
	return &m, err
}
