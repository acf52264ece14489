// Package inquiry answers what people ask of runs, for the command and the HTTP
// API alike. Its types are the JSON of both.
//
// It does not know who is asking. Text in an answer or a warning may be a
// guest's, and is not safe to print.
package inquiry

import (
	"context"
	"fmt"
	"path/filepath"

	"amberlab/lab/home"
	"amberlab/lab/template"
	"amberlab/replay/evidence"
)

// Lab is a home, as one caller uses it. All but Home may be left out.
type Lab struct {
	Home home.Home
	// Machine is the one of a range that questions are about, or empty for the agent's.
	Machine string
	// Warn is told what an answer leaves out, or is not to be trusted for.
	Warn func(warning string)
	// Template finds a machine's template, where that need not be in the home.
	Template func(context.Context, evidence.Machine) (*template.Template, error)
	// Admit may refuse to have a copy of a machine started. Otherwise done is
	// called once the copy has gone.
	Admit func(ctx context.Context, purpose string) (done func(), err error)
}

// Mistake marks a question that is wrong in itself.
type Mistake struct{ error }

// Untimely marks a question that does not fit the state of its run.
type Untimely struct{ error }

func mistakef(format string, args ...any) error { return Mistake{fmt.Errorf(format, args...)} }

// NeedSealed refuses a run that has not ended.
func NeedSealed(run evidence.Folder) error {
	if !run.Sealed() {
		return Untimely{fmt.Errorf("run %s has not ended (wait for it, or freeze it)", run.ID())}
	}
	return nil
}

// Folder returns where a run of the home is, or will be.
func (l Lab) Folder(id string) evidence.Folder {
	return evidence.Folder(filepath.Join(l.Home.Runs(), id))
}

// SealedHere takes the manifest's word, since no run is restored until its signature holds.
func (l Lab) SealedHere(folder evidence.Folder) bool {
	own, err1 := l.Home.PublicKey()
	seal, err2 := folder.Manifest()
	return err1 == nil && err2 == nil && seal.Key == own
}

func (l Lab) warn(warnings ...string) {
	for _, warning := range warnings {
		if l.Warn != nil {
			l.Warn(warning)
		}
	}
}
