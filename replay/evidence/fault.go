package evidence

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"amberlab/monitor/event"
	"amberlab/monitor/journal"
)

// The values of Fault.Problem.
const (
	Changed   = journal.Changed
	Added     = journal.Added
	Reordered = journal.Reordered
	// Dropped is said of events, and Missing of files.
	Dropped = journal.Dropped
	Missing = "missing"
	// Untrusted is a file that none of the required keys has signed.
	Untrusted = "untrusted"
)

// Fault is one way in which evidence differs from what was signed.
type Fault struct {
	File string `json:"file"`
	// Event and Last are the first and last of the journal's events, if it is about some.
	Event   uint64 `json:"event,omitempty"`
	Last    uint64 `json:"last,omitempty"`
	Problem string `json:"problem"`
	Detail  string `json:"detail,omitempty"`
}

// String may hold text that a forger chose.
func (f Fault) String() string {
	verb := "was"
	if f.Problem == Missing || f.Problem == Untrusted {
		verb = "is"
	}
	subject := f.File
	if f.Last > f.Event {
		subject, verb = fmt.Sprintf("events %d to %d of %s", f.Event, f.Last, f.File), "were"
	} else if f.Event > 0 {
		subject = fmt.Sprintf("event %d of %s", f.Event, f.File)
	}
	if f.Detail == "" {
		return fmt.Sprintf("%s %s %s", subject, verb, f.Problem)
	}
	return fmt.Sprintf("%s %s %s (%s)", subject, verb, f.Problem, f.Detail)
}

const notPlainDetail = "it is not a plain file"

// ErrNotPlain marks evidence with a link, a pipe or a device in it, which is not safe to read.
var ErrNotPlain = errors.New("such a folder is not read")

func (f Folder) mismatch(faults []Fault) error {
	const most = 10
	var lines []string
	for _, fault := range faults[:min(len(faults), most)] {
		lines = append(lines, fault.String())
	}
	if len(faults) > most {
		lines = append(lines, fmt.Sprintf("and %d more", len(faults)-most))
	}
	err := fmt.Errorf("the evidence in %s does not match its seal: %s", f, event.Printable(strings.Join(lines, ", ")))
	if slices.ContainsFunc(faults, func(f Fault) bool { return f.Detail == notPlainDetail }) {
		return fmt.Errorf("%w; %w", err, ErrNotPlain)
	}
	return err
}

// readSigned reads the JSON file of the given name into v, of which key is a
// field, and checks its signature if it names a key. It fills v even so.
func (f Folder) readSigned(name string, why purpose, v any, key *PublicKey) ([]byte, *Fault, error) {
	for _, name := range []string{name, signaturePath(name)} {
		if info, err := os.Lstat(f.Path(name)); err == nil && !info.Mode().IsRegular() {
			return nil, &Fault{File: name, Problem: Changed, Detail: notPlainDetail}, nil
		}
	}
	data, err := os.ReadFile(f.Path(name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, &Fault{File: name, Problem: Missing}, nil
	} else if err != nil {
		return nil, nil, err
	}
	if err := decodeJSON(f.Path(name), data, Format, v); err != nil {
		if stored := new(struct{ Format int }); json.Unmarshal(data, stored) == nil && stored.Format > Format {
			return nil, nil, err
		}
		return data, &Fault{File: name, Problem: Changed, Detail: "it cannot be read"}, nil
	}
	switch err := key.checkSignature(f.Path(name), why, data); {
	case errors.Is(err, fs.ErrNotExist) && *key == "":
	case errors.Is(err, fs.ErrNotExist):
		return data, &Fault{File: signaturePath(name), Problem: Missing}, nil
	case errors.Is(err, errBadSignature):
		return data, &Fault{File: name, Problem: Changed, Detail: "it does not match " + signaturePath(name)}, nil
	case err != nil:
		return nil, nil, err
	}
	return data, nil, nil
}
