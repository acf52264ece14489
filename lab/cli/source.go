package cli

import (
	"context"
	"os"
	"path/filepath"

	"amberlab/lab/template"
	"amberlab/replay/evidence"
)

const (
	homeRunHelp = "RUN is a run's id, a start or end of it that no other run shares, or the word `last`."
	runHelp     = homeRunHelp + "\nIt may also be the path of a run's folder, or of a bundle."
)

// homeRun returns a run of the home, for a command that adds to it or removes it.
func (a *app) homeRun(ctx context.Context, name string) (evidence.Folder, error) {
	all, err := a.listRuns(ctx)
	if err != nil {
		return "", err
	}
	return evidence.Find(all, name)
}

// findRun returns the evidence that a RUN, FOLDER or BUNDLE argument names, to
// be read. A bundle is unpacked for as long as the command lasts.
func (a *app) findRun(ctx context.Context, name string) (evidence.Folder, error) {
	if _, err := os.Stat(filepath.Join(name, evidence.JournalFile)); err == nil {
		path, err := filepath.Abs(name)
		return evidence.Folder(path), err
	}
	return a.homeRun(ctx, name)
}

// templateOf returns the checked template of a machine whose run findRun gave,
// from its bundle or from the home. It needs no root on a bundle.
func (a *app) templateOf(_ context.Context, machine evidence.Machine) (*template.Template, error) {
	return template.Of(machine, a.home)
}

type bundles struct{}

func (*bundles) close() {}
