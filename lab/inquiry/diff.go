package inquiry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"

	"github.com/dustin/go-humanize/english"

	"amberlab/envd/wire"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/replay/examine"
	"amberlab/replay/timeline"
)

// Change is one entry of `replay diff --json`.
type Change struct {
	Verb string `json:"change"`
	*wire.Change
	LastAct *timeline.Trail `json:"last_act,omitempty"`
	Diff    string          `json:"diff,omitempty"`
}

// FileSurvey asks for the changes under some paths of the guest's, or for all.
func FileSurvey(paths []string, maxContent int64) (wire.Survey, error) {
	request := wire.Survey{Files: true, MaxContent: maxContent}
	for _, name := range paths {
		if !path.IsAbs(name) {
			return request, mistakef("%q is not a whole path in the guest (give one such as %s)", name, path.Join("/workspace", name))
		}
		request.Under = append(request.Under, path.Clean(name))
	}
	return request, nil
}

// DiffQuestion says what to compare.
type DiffQuestion struct {
	Survey wire.Survey
	At     evidence.At
	// From, if not nil, stands in for the template.
	From  *evidence.At
	Fresh bool
}

// Diff is an examination whose Changes are those that were asked for. The caller closes it.
type Diff struct {
	*examine.Examination
	Acts examine.Trails
}

// Diff compares a kept machine's files with those of its template or of another checkpoint.
func (l Lab) Diff(ctx context.Context, folder evidence.Folder, q DiffQuestion) (_ *Diff, err error) {
	take := func(at evidence.At) (*examine.Examination, error) {
		x, err := l.Examination(ctx, folder, at, q.Survey, q.Fresh)
		if err == nil && x.Changes == nil {
			return nil, errors.Join(mistakef("the file changes of run %s were withheld (ask for an export that has them)", folder.ID()), x.Close())
		}
		return x, err
	}
	var from *examine.Examination
	if q.From != nil {
		if from, err = take(*q.From); err != nil {
			return nil, err
		}
		defer from.Close()
	}
	x, err := take(q.At)
	if err != nil {
		return nil, err
	}
	if from != nil {
		x.Since(from)
	}
	acts, err := x.Trails(ctx, folder, q.At)
	if err != nil {
		return nil, errors.Join(err, x.Close())
	}
	return &Diff{x, acts}, nil
}

// Warnings say what the diff leaves out.
func (d *Diff) Warnings() []string {
	warnings := slices.Clone(d.FileOmissions)
	if untaken := d.Untaken(); d.NoContent {
		warnings = append(warnings, "the files' content was withheld")
	} else if untaken > 0 {
		warnings = append(warnings, fmt.Sprintf("the content of %s was not taken (name a PATH, or raise --max-content)", english.Plural(untaken, "file", "")))
	}
	return warnings
}

// WriteJSON writes a list of Change.
func (d *Diff) WriteJSON(to io.Writer, withText bool) error {
	list := NewJSONList(to)
	for i := range d.Changes {
		c := &d.Changes[i]
		entry := Change{Verb: examine.Verb(c), Change: c, LastAct: d.Acts.Of(c)}
		if withText && !c.ByLab {
			entry.Diff = event.Encode([]byte(d.Hunks(c)))
		}
		if err := list.Add(entry); err != nil {
			return err
		}
	}
	return list.End()
}
