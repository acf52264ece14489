package evidence

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"amberlab/vmm"
)

const (
	annexFile  = "annex.json"
	maxAnnexes = 9999
)

var annexKind = regexp.MustCompile(`\A[a-z][a-z0-9-]{0,39}\z`)

// Annex is a signed set of files that was added to a run after its seal, such as
// a verdict. Each is tied to the seal and to the annex before it.
type Annex struct {
	Format  int       `json:"format"`
	Kind    string    `json:"kind"`
	Number  int       `json:"number"`
	Created time.Time `json:"created"`
	Key     PublicKey `json:"key"`
	// Seal is the SHA-256 of the run's manifest, and Previous that of the last
	// annex's own, if there was one.
	Seal     string `json:"seal"`
	Previous string `json:"previous,omitempty"`
	// Files has the SHA-256 of each file, by its path in the annex.
	Files map[string]string `json:"files"`

	Dir string `json:"-"`
}

// Name is the annex's folder, such as "0001-verdict".
func (a *Annex) Name() string { return fmt.Sprintf("%04d-%s", a.Number, a.Kind) }

// AddAnnex adds files, by name, to a sealed run. The kind is a lower-case word.
func (f Folder) AddAnnex(key *Key, kind string, files map[string][]byte) (*Annex, error) {
	return f.FillAnnex(key, kind, func(dir string) error {
		for name, data := range files {
			if !filepath.IsLocal(name) {
				return fmt.Errorf("%q is outside it", name)
			}
			path := filepath.Join(dir, name)
			if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, data, 0o644)); err != nil {
				return err
			}
		}
		return nil
	})
}

// FillAnnex is AddAnnex for the files that fill writes into a folder. The annex
// appears whole, or not at all.
func (f Folder) FillAnnex(key *Key, kind string, fill func(dir string) error) (*Annex, error) {
	a := &Annex{Format: Format, Kind: kind, Created: time.Now().UTC(), Key: key.Public()}
	if err := f.addAnnex(key, a, fill); err != nil {
		return nil, fmt.Errorf("add the %s to run %s: %w", kind, f.ID(), err)
	}
	return a, nil
}

func (f Folder) addAnnex(key *Key, a *Annex, fill func(dir string) error) (err error) {
	switch {
	case key == nil || !annexKind.MatchString(a.Kind):
		return errors.New("an annex needs a key, and a lower-case word as its kind")
	case !f.Sealed():
		return errors.New("the run has not ended (wait for it)")
	}
	if a.Seal, err = vmm.HashFile(f.Path(ManifestFile)); err != nil {
		return err
	}
	// Outside the run, where a crash cannot leave what would count as added.
	draft, err := os.MkdirTemp(filepath.Dir(string(f)), ".annex-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(draft)
	if err := errors.Join(os.Chmod(draft, 0o755), fill(draft)); err != nil {
		return err
	}
	if a.Files, err = Folder(draft).protectAll(); err != nil {
		return err
	}
	if a.Files[annexFile] != "" || a.Files[signaturePath(annexFile)] != "" {
		return fmt.Errorf("%s and its signature are the annex's own files", annexFile)
	}

	lock, err := f.lock()
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := os.MkdirAll(f.Path(AnnexDir), 0o755); err != nil {
		return err
	}
	all, err := f.Annexes("")
	if a.Number = len(all) + 1; err != nil {
		return err
	} else if a.Number > maxAnnexes {
		return fmt.Errorf("a run holds at most %d annexes", maxAnnexes)
	}
	if len(all) > 0 {
		if a.Previous, err = vmm.HashFile(filepath.Join(all[len(all)-1].Dir, annexFile)); err != nil {
			return err
		}
	}
	a.Dir = f.Path(AnnexDir, a.Name())
	if err := key.writeSigned(filepath.Join(draft, annexFile), forAnnex, a); err != nil {
		return err
	}
	return errors.Join(os.Rename(draft, a.Dir), syncDir(f.Path(AnnexDir)))
}

// Annexes returns the run's annexes of a kind, or all for "", oldest first. It
// checks their signatures and their order. Any key may have signed one.
func (f Folder) Annexes(kind string) ([]*Annex, error) {
	all, faults, err := f.annexes()
	if err == nil && len(faults) > 0 {
		err = f.mismatch(faults)
	}
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(all, func(a *Annex) bool { return kind != "" && a.Kind != kind }), nil
}

func (f Folder) annexes() (all []*Annex, faults []Fault, err error) {
	entries, err := os.ReadDir(f.Path(AnnexDir))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) {
		return nil, nil, nil
	} else if err != nil {
		return nil, nil, err
	}
	seal, err := readPlain(f.Path(ManifestFile))
	if err != nil {
		return nil, nil, err
	}
	// previous is the hash of the last annex's manifest, and sound says that it was intact.
	number, previous, sound := 0, "", true
	for _, entry := range entries {
		name := AnnexDir + "/" + entry.Name()
		var n int
		if _, err := fmt.Sscanf(entry.Name(), "%4d-", &n); err != nil || !entry.IsDir() || n <= number {
			faults = append(faults, Fault{File: name, Problem: Added})
			continue
		}
		if n > number+1 {
			faults, sound = append(faults, Fault{File: fmt.Sprintf("%s/%04d-*", AnnexDir, number+1), Problem: Missing}), false
		}
		a := &Annex{Dir: f.Path(name)}
		data, fault, err := f.readSigned(name+"/"+annexFile, forAnnex, a, &a.Key)
		switch {
		case err != nil:
			return nil, nil, err
		case fault != nil:
		case a.Key == "":
			fault = &Fault{File: name, Problem: Added, Detail: "it is not signed"}
		case a.Seal != hashOf(seal):
			fault = &Fault{File: name, Problem: Added, Detail: "it belongs to another seal"}
		case a.Name() != entry.Name():
			fault = &Fault{File: name, Problem: Reordered, Detail: "it was signed as " + a.Name()}
		case sound && a.Previous != previous:
			fault = &Fault{File: name, Problem: Reordered, Detail: "it was signed after another annex than the one before it"}
		}
		if number, previous, sound = n, hashOf(data), fault == nil; sound {
			all = append(all, a)
		} else {
			faults = append(faults, *fault)
		}
	}
	return all, faults, nil
}

// Read returns one of the annex's files, checked against its signature. For one
// that it never had, or that an export withheld, the error is fs.ErrNotExist.
func (a *Annex) Read(name string) ([]byte, error) {
	path := filepath.Join(a.Dir, name)
	if a.Files[name] == "" {
		return nil, &fs.PathError{Op: "read", Path: path, Err: fs.ErrNotExist}
	}
	data, err := readPlain(path)
	if err == nil && hashOf(data) != a.Files[name] {
		return nil, fmt.Errorf("%s has changed since it was signed (copy it again from a backup)", path)
	}
	return data, err
}

// ReadJSON is Read for a stored JSON object, as in the function ReadJSON.
func (a *Annex) ReadJSON(name string, format int, v any) error {
	data, err := a.Read(name)
	if err != nil {
		return err
	}
	return decodeJSON(filepath.Join(a.Dir, name), data, format, v)
}

func hashOf(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}
