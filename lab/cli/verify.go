package cli

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"amberlab/lab/inquiry"
	"amberlab/replay/bundle"
	"amberlab/replay/evidence"
)

func (a *app) keyCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:   "key",
		Short: "Print the public key that this lab signs its evidence with",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			key, err := a.home.Key()
			public := key.Public()
			if err != nil {
				if public, _ = a.home.PublicKey(); public == "" { // which needs no root
					return err
				}
			}
			if a.json {
				return a.printJSON(map[string]any{"key": public})
			}
			_, err = fmt.Fprintln(a.stdout, public)
			return err
		},
	})
}

// keysFlag is the value of --key.
type keysFlag []evidence.PublicKey

func (*keysFlag) String() string { return "" }
func (*keysFlag) Type() string   { return "KEY" }

func (f *keysFlag) Set(text string) error {
	key, err := evidence.ParsePublicKey(text)
	if _, absent := os.Stat(text); err != nil && absent == nil {
		key, err = evidence.ReadPublicKey(text)
	}
	*f = append(*f, key)
	return err
}

func (f *keysFlag) addTo(c *cobra.Command) {
	c.Flags().Var(f, "key", "require that all is signed by this public key, or the one in this file; may be repeated to allow more")
}

func (a *app) verifyCommand() *cobra.Command {
	var keys keysFlag
	c := &cobra.Command{
		Use:   "verify RUN|FOLDER|BUNDLE",
		Short: "Check that a run's evidence is as it was signed",
		Long: "Check that a run's evidence is as it was signed, and name each file and event that is not.\n" +
			"Anyone can sign with a key of their own, so give --key for evidence from elsewhere.\n" +
			"The exit code is 1 if there is a fault.\n" + homeRunHelp,
		Args: cobra.ExactArgs(1),
		RunE: func(c *cobra.Command, args []string) error {
			v, err := a.verify(c.Context(), args[0], keys)
			if err != nil {
				return err
			}
			if a.json {
				err = a.printJSON(v)
			} else {
				err = a.printTable(a.verificationRows(v))
			}
			if err == nil && !v.Intact {
				return exitCode(exitFailed)
			}
			return err
		},
	}
	keys.addTo(c)
	return a.withJSON(c)
}

func (a *app) verify(ctx context.Context, name string, keys keysFlag) (*inquiry.Verification, error) {
	if a.served(name) {
		return a.verifyThere(ctx, name, keys)
	}
	where, err := locate(name)
	var contents bundle.Contents
	switch {
	case err != nil:
	case where == inHome:
		if contents.Run, err = a.homeOrStoreRun(ctx, name); err == nil && !contents.Run.Sealed() {
			if result, _ := contents.Run.Result(); result.Outcome == evidence.OutcomeRunning {
				err = fmt.Errorf("run %s has no seal, and has not ended (wait for it)", contents.Run.ID())
			}
		}
	case where == inFolder:
		contents.Run, err = folderAt(name)
	default:
		var b *openBundle
		if b, err = a.bundles.open(ctx, name, false); err == nil {
			contents = *b.Contents
		}
	}
	if err != nil {
		return nil, err
	}
	return a.lab().Verify(&contents, keys, where != inFolder)
}

func (a *app) verificationRows(v *inquiry.Verification) [][]string {
	rows := [][]string{{"run", v.ID}}
	add := func(label, format string, args ...any) {
		rows = append(rows, []string{label, fmt.Sprintf(format, args...)})
	}
	if v.Signed {
		add("signed by", "%s, %s", v.Signer, v.Key)
	} else {
		add("signed by", "no one: it is unsigned, or its signature does not hold")
	}
	if v.Recovered {
		add("recovered", "its supervisor died, and it was sealed up to its last whole record")
	}
	add("as sealed", "%s and %s", english.Plural(v.Files, "file", ""), english.Plural(int(v.Events), "event", ""))
	if v.Template != "" {
		add("template", "%.12s, as the run was made with", v.Template)
	}
	for _, id := range v.MoreTemplates {
		add("template", "%.12s, for another of its machines", id)
	}
	for _, annex := range v.Annexes {
		signer := a.lab().Signer(annex.Key, v.Required)
		if annex.Key == v.Key && v.Signer != "" {
			signer = v.Signer // which may be a server's word
		}
		add("annex", "%s of %s, signed by %s", annex.Name(), annex.Created.Local().Format(time.DateTime), signer)
		if annex.Key != v.Key {
			add("", "with %s, which did not seal the run", annex.Key)
		}
	}
	rows = append(rows, withheldRows(v.Withheld)...)
	for _, fault := range v.Faults {
		add("FAULT", "%s", fault)
	}
	switch {
	case !v.Intact:
		add("result", "FAILED: %s", english.Plural(len(v.Faults), "fault", ""))
	case !v.Signed:
		add("result", "intact, but unsigned: that rules out damage, and not forgery")
	case v.Withheld != nil:
		add("result", "intact, apart from what was withheld")
	default:
		add("result", "intact")
	}
	return rows
}

func withheldRows(w *evidence.Withholding) (rows [][]string) {
	if w == nil {
		return nil
	}
	add := func(label, text string) {
		if text != "" {
			rows = append(rows, []string{label, text})
		}
	}
	add("withheld", strings.Join(w.Parts, ", "))
	if len(w.Fields) > 0 {
		add("withheld", fmt.Sprintf("the %s %s: stand-ins replace %s", english.PluralWord(len(w.Fields), "field", ""), strings.Join(w.Fields, ", "), english.Plural(int(w.Events), "event", "")))
	}
	add("left out", someOf(w.Removed, 12))
	add("reduced", someOf(slices.Sorted(maps.Keys(w.Reduced)), 12))
	return rows
}

func someOf(names []string, most int) string {
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}
