package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"filippo.io/age"
	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"amberlab/replay/bundle"
	"amberlab/replay/evidence"
	"amberlab/replay/withhold"
)

type exportFlags struct {
	withhold.Request
	output              string
	to                  []string
	preview, noTemplate bool
	noExamination       bool
}

// exported is what an export wrote, or would write.
type exported struct {
	ID string `json:"id"`
	// Bundle is empty for a preview.
	Bundle    string                `json:"bundle"`
	Size      int64                 `json:"size"`
	Encrypted bool                  `json:"encrypted"`
	Files     int                   `json:"files"`
	Template  string                `json:"template,omitempty"`
	More      []string              `json:"more_templates,omitempty"`
	Withheld  *evidence.Withholding `json:"withheld,omitempty"`
	Echoes    []withhold.Echo       `json:"echoes"`
}

func (a *app) exportCommand() *cobra.Command {
	var f exportFlags
	c := &cobra.Command{
		Use:   "export RUN",
		Short: "Write a run, and the template that its machine needs, as one bundle",
		Long: "Write a run, and the template that its machine needs, as one compressed file. What is withheld\n" +
			"can often be found in another part, so read what --preview says first.\n" + runHelp,
		Example: "  amberlab export last\n  amberlab export last --withhold memory,tls-keys,task --withhold-field body --preview\n" +
			"  amberlab export last --to age1... -o incident.tar.zst.age",
		Args: cobra.ExactArgs(1),
		RunE: func(c *cobra.Command, args []string) error {
			done, err := a.export(c.Context(), args[0], &f)
			if err != nil {
				return err
			}
			return a.printExport(done)
		},
	}
	c.Flags().StringVarP(&f.output, "output", "o", "", "write to this `FILE`, which must be new, or into this folder (default: the run's id, here)")
	c.Flags().StringSliceVar(&f.Parts, "withhold", nil, "leave out these `PARTS`: "+strings.Join(withhold.Parts, ", "))
	c.Flags().StringSliceVar(&f.Fields, "withhold-field", nil, "leave these `FIELDS` out of every event, such as body, headers, args or command")
	c.Flags().StringArrayVar(&f.to, "to", nil, "encrypt to this age or SSH public `KEY`, or those in this file; may be repeated")
	c.Flags().BoolVar(&f.preview, "preview", false, "say what would be withheld and where it can still be found, and write no bundle")
	c.Flags().BoolVar(&f.noTemplate, "no-template", false, "leave out the template, for a home that has it")
	c.Flags().BoolVar(&f.noExamination, "no-examination", false, "do not examine the frozen machine, without which ps and diff need a VM")
	return a.withJSON(c)
}

func (a *app) export(ctx context.Context, name string, f *exportFlags) (*exported, error) {
	if err := f.Check(); err != nil {
		return nil, badInput{err}
	}
	var recipients []age.Recipient
	for i, text := range f.to {
		some, err := bundle.ParseRecipients(text)
		if err != nil {
			return nil, badInputf("read the %s --to: %w", humanize.Ordinal(i+1), err)
		}
		recipients = append(recipients, some...)
	}
	run, err := a.findRun(ctx, name)
	if err != nil {
		return nil, err
	} else if !run.Sealed() {
		return nil, badInputf("run %s has not ended (wait for it, or freeze it)", run.ID())
	}
	manifest, err := run.Manifest()
	if err := cmp.Or(err, run.Verify()); err != nil {
		return nil, err
	}
	done := &exported{ID: manifest.ID, Encrypted: len(recipients) > 0}
	if !f.preview {
		if done.Bundle, err = bundlePath(f.output, filepath.Base(done.ID)+bundle.Extension(done.Encrypted), run); err != nil {
			return nil, err
		}
	}
	if !f.noExamination {
		a.examineForExport(ctx, run)
	}
	plan, err := a.planExport(ctx, run, f.Request)
	if err != nil {
		return nil, err
	}
	source := bundle.Source{ID: done.ID, Run: plan.Files}
	done.Files, done.Withheld, done.Echoes = len(plan.Files), plan.Withheld, plan.Echoes
	machines, err := run.KeptMachines()
	if err != nil {
		return nil, err
	}
	if f.noTemplate || !plan.HasMachine() {
		machines = nil
	}
	for i, machine := range machines {
		t, err := a.templateOf(ctx, machine)
		if err != nil {
			return nil, fmt.Errorf("export run %s: %w; --no-template exports it without", done.ID, err)
		}
		if i == 0 {
			source.Template, done.Template = t.Paths(), t.ID
		} else {
			source.More, done.More = append(source.More, t.Paths()), append(done.More, t.ID)
		}
	}
	if !f.preview {
		done.Size, err = writeBundle(ctx, done.Bundle, source, recipients)
	}
	return done, err
}

func (a *app) planExport(ctx context.Context, run evidence.Folder, request withhold.Request) (*withhold.Plan, error) {
	if request.Empty() {
		return withhold.Whole(run)
	}
	key, err := a.home.Key()
	if err != nil {
		return nil, err
	}
	scratch, err := a.bundles.tempDir()
	if err != nil {
		return nil, err
	}
	return withhold.Prepare(ctx, run, request, key, scratch)
}

func bundlePath(asked, usual string, run evidence.Folder) (string, error) {
	path := cmp.Or(asked, usual)
	if info, err := os.Stat(asked); err == nil && info.IsDir() {
		path = filepath.Join(asked, usual)
	}
	if _, err := os.Lstat(path); err == nil {
		return "", badInputf("%s exists (remove it, or name another file with --output)", path)
	}
	dir, err := filepath.Abs(filepath.Dir(path))
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return "", badInputf("write %s: %w (name a file in a folder that exists)", path, err)
	}
	if own, _ := filepath.EvalSymlinks(string(run)); strings.HasPrefix(dir+"/", own+"/") {
		return "", badInputf("%s would be inside the run, and break its seal (name another file with --output)", path)
	}
	return path, nil
}

// writeBundle leaves a whole bundle or nothing. Only its owner can read it.
func writeBundle(ctx context.Context, path string, source bundle.Source, recipients []age.Recipient) (size int64, err error) {
	file, err := os.CreateTemp(filepath.Dir(path), ".amberlab-export-")
	if err != nil {
		return 0, err
	}
	defer os.Remove(file.Name())
	err = bundle.Write(ctx, file, source, recipients)
	info, statErr := file.Stat()
	if uid, bad := strconv.Atoi(os.Getenv("SUDO_UID")); bad == nil {
		_ = file.Chown(uid, -1) // so that whoever asked can send it; some file systems have no owners
	}
	if err := errors.Join(err, statErr, file.Sync(), file.Close()); err != nil {
		return 0, fmt.Errorf("write %s: %w", path, err)
	}
	return info.Size(), os.Rename(file.Name(), path)
}

func (a *app) printExport(e *exported) error {
	if a.json {
		return a.printJSON(e)
	}
	rows := [][]string{{"run", e.ID}, {"holds", english.Plural(e.Files, "file", "")}}
	if e.Template != "" {
		rows[1][1] += fmt.Sprintf(", and the template %.12s", e.Template)
	}
	for _, id := range e.More {
		rows[1][1] += fmt.Sprintf(", and %.12s", id)
	}
	rows = slices.Concat(rows, withheldRows(e.Withheld), echoRows(e.Echoes))
	if e.Bundle == "" {
		return a.printTable(append(rows, []string{"bundle", "none was written: this is a preview"}))
	}
	about := "not encrypted"
	if e.Encrypted {
		about = "encrypted"
	}
	return a.printTable(append(rows,
		[]string{"bundle", fmt.Sprintf("%s (%s, %s)", e.Bundle, humanize.IBytes(uint64(e.Size)), about)},
		[]string{"next", self() + " verify " + e.Bundle}))
}

// echoRows gives a row to each find, and then to each other place.
func echoRows(echoes []withhold.Echo) (rows [][]string) {
	places := map[string][]string{}
	for _, e := range echoes {
		place := someOf(e.Files, 2)
		if e.Part != "" {
			place += " (--withhold " + e.Part + ")"
		} else if e.Files[0] == evidence.JournalFile {
			place += " (--withhold-field)"
		}
		if e.Found == "" {
			places[place] = append(places[place], e.Withheld)
		} else {
			rows = append(rows, []string{"STILL IN", fmt.Sprintf("%s: %s, such as %q", place, e.Withheld, e.Found)})
		}
	}
	for _, place := range slices.Sorted(maps.Keys(places)) {
		rows = append(rows, []string{"may be in", place + ": " + strings.Join(places[place], ", ")})
	}
	return rows
}
