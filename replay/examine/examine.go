// Package examine says what a saved machine was doing and what had changed in
// it, in a form that can be kept and read where no machine can run.
//
// An examination is the guest's own account, and a stored one may be a
// stranger's. Both are bounded and checked as they are read. Its strings are
// as event.Encode gives them, and are not safe to print. The caller closes it.
package examine

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"amberlab/envd/wire"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
)

// DefaultContent is how much of the changed files' content is taken, unless
// the user asks for more.
const DefaultContent = 128 << 20

// Examination describes one machine at one moment.
type Examination struct {
	// Machine is the one of a range that was examined, or empty for the agent's.
	Machine string
	// Processes and Changes are nil if they were not asked for, or were withheld.
	Processes []wire.Process
	// Changes is sorted by path.
	Changes []wire.Change
	// ProcessOmissions and FileOmissions say what it does not cover.
	ProcessOmissions, FileOmissions []string

	// Annex is where it was stored, or nil for one that was just taken.
	Annex *evidence.Annex
	// NoEnvironment and NoContent say that an export withheld those.
	NoEnvironment, NoContent bool

	// content is by SHA-256.
	content map[string]*io.SectionReader
	files   []*os.File
	cost    int
}

// Close may be called again.
func (x *Examination) Close() error {
	var errs []error
	for _, file := range x.files {
		errs = append(errs, file.Close())
	}
	x.files = nil
	return errors.Join(errs...)
}

// Content returns a regular file's content, or nil if that was not kept.
func (x *Examination) Content(f *wire.File) *io.SectionReader {
	if f == nil || f.Type != wire.TypeFile {
		return nil
	}
	if content := x.content[f.SHA256]; content != nil && content.Size() == f.Size {
		return io.NewSectionReader(content, 0, f.Size)
	}
	return nil
}

// Keep drops the changes outside the given clean paths, if there are any.
func (x *Examination) Keep(under []string) {
	x.Changes = slices.DeleteFunc(x.Changes, func(c wire.Change) bool {
		name := string(event.Decode(c.Path)) + "/"
		return len(under) > 0 && !slices.ContainsFunc(under, func(dir string) bool { return dir == "/" || strings.HasPrefix(name, dir+"/") })
	})
}

// Verb says whether a change "added", "changed" or "removed" its path.
func Verb(c *wire.Change) string {
	switch {
	case c.Before == nil:
		return "added"
	case c.After == nil:
		return "removed"
	}
	return "changed"
}

func (x *Examination) sort() {
	slices.SortStableFunc(x.Changes, func(a, b wire.Change) int { return strings.Compare(a.Path, b.Path) })
}

// sides returns those of a change's Before and After that are there.
func sides(c *wire.Change) []*wire.File {
	return slices.DeleteFunc([]*wire.File{c.Before, c.After}, func(f *wire.File) bool { return f == nil })
}

// add takes in one record, within the bounds and if a file system could say it.
func (x *Examination) add(payload []byte, omissions *[]string) (record wire.SurveyRecord, err error) {
	// The third share is for the records that announce content.
	if x.cost += wire.SurveyCost(payload); x.cost > 3*wire.MaxSurveyCost {
		return record, errors.New("it is too long")
	}
	switch {
	case json.Unmarshal(payload, &record) != nil:
		return record, errors.New("it has a malformed record")
	case record.Content != nil:
	case record.Process != nil:
		x.Processes = append(x.Processes, *record.Process)
	case record.Change != nil:
		err = checkChange(record.Change)
		x.Changes = append(x.Changes, *record.Change)
	default:
		*omissions = append(*omissions, fmt.Sprintf("%.500s", record.Omission))
	}
	if len(x.Processes) > wire.MaxSurveyProcesses || len(x.Changes) > wire.MaxSurveyChanges || len(*omissions) > wire.MaxSurveyOmissions {
		err = errors.New("it has too many records")
	}
	return record, err
}

func checkChange(c *wire.Change) error {
	name := string(event.Decode(c.Path))
	if !path.IsAbs(name) || path.Clean(name) != name || name == "/" || strings.ContainsRune(name, 0) {
		return fmt.Errorf("%.200q is not a path", name)
	}
	if c.Before == nil && c.After == nil {
		return fmt.Errorf("the change of %.200q is empty", name)
	}
	for _, f := range sides(c) {
		if f.Size < 0 {
			return fmt.Errorf("%.200q has a negative size", name)
		}
	}
	return nil
}
