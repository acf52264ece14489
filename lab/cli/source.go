package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"amberlab/lab/template"
	"amberlab/monitor/event"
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

// whereabouts says what kind of thing a RUN, FOLDER or BUNDLE argument names.
type whereabouts int

const (
	inHome whereabouts = iota
	inFolder
	inBundle
)

func locate(name string) (whereabouts, error) {
	has := func(file string) bool {
		_, err := os.Lstat(filepath.Join(name, file))
		return !errors.Is(err, os.ErrNotExist)
	}
	isPath := strings.ContainsRune(name, filepath.Separator) || name == "."
	switch info, err := os.Stat(name); {
	case name == "last":
	case err == nil && info.Mode().IsRegular():
		return inBundle, nil
	case err == nil && info.IsDir() && slices.ContainsFunc([]string{evidence.JournalFile, evidence.ManifestFile}, has):
		return inFolder, nil
	case err == nil && isPath:
		return 0, badInputf("%s is neither a run's folder nor a bundle (name a folder that holds %s, or a file that `amberlab export` wrote)", name, evidence.JournalFile)
	case errors.Is(err, os.ErrNotExist) && (isPath || strings.Contains(name, ".")):
		return 0, badInputf("there is no file or folder %s (check the path; %w)", name, evidence.ErrNoSuchRun)
	case isPath:
		return 0, err
	}
	return inHome, nil
}

// findRun returns the evidence that a RUN, FOLDER or BUNDLE argument names, to
// be read. A bundle is unpacked for as long as the command lasts, and must be
// intact. A folder that is not gives a warning, so that damage can be looked at,
// unless it holds a link or the like.
func (a *app) findRun(ctx context.Context, name string) (run evidence.Folder, err error) {
	defer func() { a.opened = append(a.opened, run) }()
	where, err := locate(name)
	switch {
	case err != nil:
		return "", err
	case where == inHome:
		return a.homeOrStoreRun(ctx, name)
	case where == inBundle:
		b, err := a.bundles.open(ctx, name, true)
		if err != nil {
			return "", err
		}
		if err := b.Run.Verify(); err != nil {
			return "", fmt.Errorf("open the bundle %s: %w", name, err)
		}
		return b.Run, nil
	}
	if run, err = folderAt(name); err != nil {
		return "", err
	}
	if err := run.Plain(); err != nil {
		return "", err
	}
	if !run.Sealed() {
		fmt.Fprintf(a.stderr, "warning: %s is not sealed, so nothing vouches for it\n", event.Printable(name))
	} else if err := run.Verify(); err != nil {
		fmt.Fprintln(a.stderr, "warning:", event.Printable(err.Error()))
	}
	return run, nil
}

func folderAt(name string) (evidence.Folder, error) {
	path, err := filepath.Abs(name)
	return evidence.Folder(path), err
}

// templateOf returns the checked template of a machine whose run findRun gave,
// from the home or from its bundle. It needs no root on a bundle.
func (a *app) templateOf(ctx context.Context, machine evidence.Machine) (*template.Template, error) {
	t, err := template.Of(machine, a.home)
	if err == nil {
		return t, nil
	}
	for _, b := range a.bundles.opened {
		kept, _ := b.Run.KeptMachines()
		i := slices.IndexFunc(kept, func(m evidence.Machine) bool { return m.TemplateID == machine.TemplateID })
		if i < 0 {
			continue
		} else if !b.HasTemplate {
			return nil, fmt.Errorf("the bundle %s was exported without its template %.12s (ask for one that has it)", b.path, machine.TemplateID)
		}
		if b.Template == "" {
			whole, err := a.bundles.open(ctx, b.path, false)
			if err != nil {
				return nil, err
			}
			b.Template, b.More = whole.Template, whole.More
		}
		if dirs := b.Templates(); i < len(dirs) {
			return template.Unpacked(dirs[i], machine)
		}
	}
	return nil, err
}

// explain adds what the home and the runs that were opened know of an error.
func (a *app) explain(err error) error {
	for _, run := range a.opened {
		err = run.Explain(err)
	}
	return a.home.Explain(err)
}
