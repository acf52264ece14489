package inquiry

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"amberlab/lab/template"
	"amberlab/replay/bundle"
	"amberlab/replay/evidence"
)

// Verification is a report, with what the evidence itself cannot say.
type Verification struct {
	*evidence.Report
	// Signer says whose the key is, as far as this home knows.
	Signer string `json:"signer,omitempty"`
	// Template is the id of the one in the bundle, if that is intact.
	Template string `json:"template,omitempty"`
	// MoreTemplates are the ids of a range's further ones.
	MoreTemplates []string `json:"more_templates,omitempty"`

	// Bundled are those templates, and Required the keys that were asked for.
	Bundled  []*template.Template `json:"-"`
	Required []evidence.PublicKey `json:"-"`
}

func (v *Verification) fault(f evidence.Fault) { v.Faults, v.Intact = append(v.Faults, f), false }

// Verify verifies a run and the template beside it. If named, the folder's name
// is one that people go by, and so must be the run's id.
func (l Lab) Verify(contents *bundle.Contents, keys []evidence.PublicKey, named bool) (*Verification, error) {
	report, err := contents.Run.Check(keys...)
	if err != nil {
		return nil, err
	}
	v := &Verification{Report: report, Required: keys}
	if v.Signed {
		v.Signer = l.Signer(v.Key, keys)
	}
	if named && v.ID != contents.Run.ID() {
		v.fault(evidence.Fault{File: evidence.ManifestFile, Problem: evidence.Changed, Detail: "it seals run " + v.ID + ", and not " + contents.Run.ID()})
	}
	machines, unreadable := contents.Run.KeptMachines()
	for i, dir := range contents.Templates() {
		var t *template.Template
		name, err := filepath.Base(dir), unreadable
		if i < len(machines) {
			t, err = template.Unpacked(dir, machines[i])
		}
		switch {
		case err != nil:
			v.fault(evidence.Fault{File: name, Problem: evidence.Changed, Detail: strings.ReplaceAll(err.Error(), dir, name)})
		case t == nil:
			v.fault(evidence.Fault{File: name, Problem: evidence.Added, Detail: "the run kept no machine"})
		case i == 0:
			v.Bundled, v.Template = append(v.Bundled, t), t.ID
		default:
			v.Bundled, v.MoreTemplates = append(v.Bundled, t), append(v.MoreTemplates, t.ID)
		}
	}
	return v, nil
}

// KnownKeys names the lab's own key, and those that its home lists.
func (l Lab) KnownKeys() map[evidence.PublicKey]string {
	names := map[evidence.PublicKey]string{}
	known, _ := os.ReadFile(l.Home.KnownKeys()) // mostly there is none
	for line := range strings.Lines(string(known)) {
		if words := strings.Fields(line); len(words) > 1 && names[evidence.PublicKey(words[0])] == "" {
			names[evidence.PublicKey(words[0])] = strings.Join(words[1:], " ")
		}
	}
	if own, err := l.Home.PublicKey(); err == nil { // a reviewer has no home
		names[own] = "this lab"
	}
	return names
}

// Signer says whose a key is, as far as this home knows.
func (l Lab) Signer(key evidence.PublicKey, required []evidence.PublicKey) string {
	if name := l.KnownKeys()[key]; name != "" {
		return name
	}
	if slices.Contains(required, key) {
		return "a key that you gave"
	}
	return "an unknown key"
}
