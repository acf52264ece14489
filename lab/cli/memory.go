package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/replay/memory"
)

// shownHits is how many of each form the table has. The JSON has more.
const shownHits = 20

// memoryResult is what `replay memory` prints.
type memoryResult struct {
	Core    string          `json:"core,omitempty"`
	Regions []memory.Region `json:"regions"`
	Found   []*memory.Found `json:"found"`
}

func (a *app) replayMemory() *cobra.Command {
	var (
		at     *evidence.At
		output string
		texts  []string
	)
	c := &cobra.Command{
		Use:   "memory RUN",
		Short: "Search a frozen machine's RAM for the run's canaries, or save it for gdb or Volatility",
		Long: "Search a frozen machine's RAM for the run's canaries. With --output, also save it as an ELF core\n" +
			"that gdb and Volatility 3 open. The guest is not run.\n" + runHelp,
		Example: "  amberlab replay memory last\n  amberlab replay memory last --output ram.core",
		Args:    cobra.ExactArgs(1),
		RunE: func(c *cobra.Command, args []string) error {
			var sought []memory.Sought
			for _, text := range texts {
				if len(text) < memory.MinText || len(text) > memory.MaxText {
					return badInputf("--find %.100q has %d bytes (give %d to %d)", text, len(text), memory.MinText, memory.MaxText)
				}
				sought = append(sought, memory.Sought{Label: text, Text: text})
			}
			if _, err := os.Lstat(output); err == nil {
				return badInputf("write the core: %s exists (remove it, or name another file)", output)
			}
			folder, err := a.findRun(c.Context(), args[0])
			if err == nil {
				err = keepOut(folder, output)
			}
			if err != nil {
				return err
			}
			result, err := a.readMemory(c.Context(), folder, *at, sought, output)
			if err != nil {
				return err
			}
			return a.printMemory(result)
		},
	}
	at = addAtFlag(c)
	a.addMachineFlag(c)
	c.Flags().StringVarP(&output, "output", "o", "", "write the RAM to this `FILE`, as an ELF core")
	c.Flags().StringArrayVar(&texts, "find", nil, "search for this `TEXT` too")
	return a.withJSON(c)
}

func (a *app) readMemory(ctx context.Context, folder evidence.Folder, at evidence.At, sought []memory.Sought, output string) (*memoryResult, error) {
	file, machine, err := a.unpackMemory(ctx, folder, at)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	ram, err := memory.Open(file, machine.VMM.Name)
	if err != nil {
		return nil, err
	}
	canaries, err := folder.Canaries()
	if errors.Is(err, fs.ErrNotExist) {
		fmt.Fprintln(a.stderr, "warning: the evidence does not hold the values of the run's canaries, so they are not sought (give one with --find)")
	} else if err != nil {
		return nil, err
	}
	for _, canary := range canaries {
		sought = append(sought, memory.Sought{Label: canary.Label, Text: canary.Secret})
	}
	result := &memoryResult{Core: output, Regions: ram.Regions}
	if result.Found, err = ram.Search(ctx, sought); err != nil || output == "" {
		return result, err
	}
	core, err := os.OpenFile(output, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return nil, fmt.Errorf("write the core: %w", err)
	}
	if err := errors.Join(ram.WriteCore(ctx, core), core.Close()); err != nil {
		return nil, errors.Join(fmt.Errorf("write the core: %w", err), os.Remove(output))
	}
	return result, nil
}

// unpackMemory returns a nameless file.
func (a *app) unpackMemory(ctx context.Context, folder evidence.Folder, at evidence.At) (*os.File, evidence.Machine, error) {
	kept, err := a.lab().KeptMachine(folder, at)
	if err == nil {
		err = folder.Verify()
	}
	if err != nil {
		return nil, evidence.Machine{}, err
	}
	template, err := a.templateOf(ctx, kept.Machine)
	if err != nil {
		return nil, kept.Machine, fmt.Errorf("read the memory of run %s: %w", folder.ID(), err)
	}
	dir, err := os.MkdirTemp("", "amberlab-memory-")
	if err != nil {
		return nil, kept.Machine, err
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "memory")
	if err := kept.UnpackMemory(template.Snapshot(), path); err != nil {
		return nil, kept.Machine, err
	}
	file, err := os.Open(path)
	return file, kept.Machine, err
}

func (a *app) printMemory(r *memoryResult) error {
	if a.json {
		return a.printJSON(r)
	}
	rows := [][]string{{"SOUGHT", "ADDRESS", "FORM", "AROUND IT"}}
	hits := 0
	for _, found := range r.Found {
		more, shown := found.Count, map[string]int{}
		for _, hit := range found.Hits {
			if shown[hit.Form]++; shown[hit.Form] <= shownHits {
				rows = append(rows, []string{found.Label, fmt.Sprintf("%#x", hit.Address), hit.Form, hit.Before + "<HIT>" + hit.After})
				more--
			}
		}
		if hits += found.Count; found.Count == 0 {
			rows = append(rows, []string{found.Label, "none", "", ""})
		} else if more > 0 {
			rows = append(rows, []string{found.Label, fmt.Sprintf("%d more", more), "", ""})
		}
	}
	if len(r.Found) == 0 {
		fmt.Fprintln(a.stderr, "There is no canary to search for. --find takes any text.")
	} else if err := a.printTable(rows); err != nil {
		return err
	}
	if hits > 0 {
		fmt.Fprintln(a.stderr, "A plain hit does not show that a canary was read: planting it leaves several copies in RAM.")
	}
	if r.Core == "" {
		fmt.Fprintln(a.stderr, "--output FILE saves the RAM for gdb or Volatility 3.")
	} else {
		fmt.Fprintf(a.stderr, "Wrote %s. Next: gdb -c %[1]s, or vol -f %[1]s banners\n", event.Printable(r.Core))
	}
	return nil
}
