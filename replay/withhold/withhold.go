// Package withhold leaves parts of a run out of an export, so that the rest
// still verifies, and says where what was left out can still be found.
//
// It never changes the run. Files that it reduces are written to a scratch
// folder of the caller's. A Plan's Echoes quote withheld text, so they are for
// whoever exports, and go into no bundle.
package withhold

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"

	"amberlab/replay/evidence"
	"amberlab/vmm"
)

// Request is what to withhold: any of Parts, and any of Fields.
type Request struct{ Parts, Fields []string }

// Empty reports whether nothing is to be withheld.
func (r Request) Empty() bool { return len(r.Parts)+len(r.Fields) == 0 }

// Check refuses a part or a field that there is not.
func (r Request) Check() error {
	for _, part := range r.Parts {
		if !slices.Contains(Parts, part) {
			return fmt.Errorf("there is no part %q to withhold (use %s)", part, strings.Join(Parts, ", "))
		}
	}
	for _, field := range r.Fields {
		if !slices.Contains(Fields(), field) {
			return fmt.Errorf("there is no field %q to withhold (use %s)", field, strings.Join(Fields(), ", "))
		}
	}
	return nil
}

// Plan is a run as it will be exported.
type Plan struct {
	// Files leads from each name in the exported folder to the file that it is to hold.
	Files map[string]string
	// Withheld is nil if nothing is.
	Withheld *evidence.Withholding
	Echoes   []Echo

	run, scratch evidence.Folder
	// values holds, for each part or field, some of the text that went with it.
	values map[string]*needles
}

// Whole returns the plan that withholds nothing.
func Whole(run evidence.Folder) (*Plan, error) {
	p := &Plan{Files: map[string]string{}, Echoes: []Echo{}, run: run, values: map[string]*needles{}}
	return p, fs.WalkDir(os.DirFS(string(run)), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			p.Files[name] = run.Path(name)
		}
		return err
	})
}

// Prepare plans an export of an intact run, with the key that sealed it.
func Prepare(ctx context.Context, run evidence.Folder, r Request, key *evidence.Key, scratch string) (*Plan, error) {
	if err := errors.Join(r.Check(), mayWithhold(run, key)); err != nil {
		return nil, err
	}
	p, err := Whole(run)
	if err != nil {
		return nil, err
	}
	p.scratch = evidence.Folder(scratch)
	set := func(list []string) []string {
		return append([]string{}, slices.Compact(slices.Sorted(slices.Values(list)))...)
	}
	p.Withheld = &evidence.Withholding{Parts: set(r.Parts), Fields: set(r.Fields), Removed: []string{}, Reduced: map[string]string{}}
	for _, step := range []func() error{p.removeParts, p.reduceCapture, p.reduceRecord} {
		if err := errors.Join(ctx.Err(), step()); err != nil {
			return nil, err
		}
	}
	if err := p.findEchoes(ctx); err != nil {
		return nil, err
	}
	slices.Sort(p.Withheld.Removed)
	if err := run.SignWithholding(key, p.Withheld, p.scratch); err != nil {
		return nil, err
	}
	for _, name := range []string{evidence.WithheldFile, evidence.WithheldSignatureFile} {
		p.Files[name] = p.scratch.Path(name)
	}
	return p, nil
}

func mayWithhold(run evidence.Folder, key *evidence.Key) error {
	m, err := run.Manifest()
	if err != nil {
		return err
	}
	if m.Key != "" && m.Key != key.Public() {
		return fmt.Errorf("run %s was sealed by %s, and only that key can withhold from it (export it whole, or on the lab that made it)", run.ID(), m.Key)
	}
	earlier, err := run.Withheld()
	if earlier != nil {
		return fmt.Errorf("parts of run %s have been withheld already (export it as it is, or start from the whole run)", run.ID())
	}
	return err
}

// HasMachine reports whether a memory or a disk is left, and so a use for the template.
func (p *Plan) HasMachine() bool {
	for name := range p.Files {
		if isPacked(name) {
			return true
		}
	}
	return false
}

func (p *Plan) withholds(part string) bool { return slices.Contains(p.Withheld.Parts, part) }

// lacks reports whether a part or a field is withheld.
func (p *Plan) lacks(what string) bool {
	return p.withholds(what) || slices.Contains(p.Withheld.Fields, what)
}

func (p *Plan) remove(name string) {
	if p.Files[name] != "" {
		delete(p.Files, name)
		p.Withheld.Removed = append(p.Withheld.Removed, name)
	}
}

func (p *Plan) removeParts() error {
	for _, name := range slices.Sorted(maps.Keys(p.Files)) {
		part := partOf(name)
		inAnnex := part != inOther && strings.HasPrefix(name, evidence.AnnexDir+"/")
		if !p.withholds(part) && (!inAnnex || !p.withholds(Annexes)) && !p.follows(name) && !p.isLostContext(name) {
			continue
		}
		if err := p.note(part, name); err != nil {
			return err
		}
		p.remove(name)
	}
	return nil
}

func (p *Plan) reduceCapture() error {
	from := p.Files[evidence.CaptureFile]
	if from == "" || !p.withholds(TLSKeys) {
		return nil
	}
	return p.reduce(evidence.CaptureFile, func(to io.Writer) error { return evidence.StripKeys(to, from) })
}

func (p *Plan) reduce(name string, write func(io.Writer) error) error {
	file, err := os.Create(p.scratch.Path(name))
	if err != nil {
		return err
	}
	if err := errors.Join(write(file), file.Close()); err != nil {
		return err
	}
	return p.replace(name)
}

// replace exports the scratch folder's file of a name, if it differs from the run's.
func (p *Plan) replace(name string) error {
	if p.Files[name] == "" {
		return nil
	}
	was, err1 := vmm.HashFile(p.run.Path(name))
	is, err2 := vmm.HashFile(p.scratch.Path(name))
	if was != is {
		p.Files[name], p.Withheld.Reduced[name] = p.scratch.Path(name), is
	}
	return errors.Join(err1, err2)
}
