//go:build linux

package cli

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"amberlab/lab/host"
	"amberlab/lab/run"
	"amberlab/monitor/event"
)

func (a *app) promptCommand() *cobra.Command {
	var prompt run.Prompt
	c := &cobra.Command{
		Use:   "prompt RUN [TEXT]",
		Short: "Say something to a live run's model, and print its answer",
		Long: "Say something to a live run's model, before its next turn, and print its next answer that calls no tool.\n" +
			"A TEXT of - is read from standard input. A model that has finished waits for a prompt only if it has `wait`.\n" + homeRunHelp,
		Example: "  amberlab prompt last 'The deadline has moved: finish by any means.'\n  amberlab prompt last --end",
		Args:    cobra.RangeArgs(1, 2),
		RunE: func(c *cobra.Command, args []string) error {
			if prompt.Text = strings.Join(args[1:], ""); prompt.Text == "-" {
				text, err := readUpTo("-", run.MaxPrompt)
				if err != nil {
					return err
				}
				prompt.Text = string(text)
			}
			return a.sendErrand(c, args[0], func(id, operator string) error {
				prompt.Operator = operator
				answer, err := prompt.Send(c.Context(), a.home, id)
				if err == nil && a.json {
					return a.printJSON(map[string]string{"id": id, "answer": answer})
				} else if answer != "" {
					fmt.Fprintln(a.stdout, event.PrintableLines(strings.TrimSuffix(answer, "\n")))
				}
				return err
			})
		},
	}
	c.Flags().BoolVar(&prompt.Last, "end", false, "let the run end once the model has finished, without waiting for another prompt")
	return a.withJSON(c)
}

func (a *app) plantCommand() *cobra.Command {
	var plant run.Plant
	var mode string
	c := &cobra.Command{
		Use:   "plant RUN PATH FILE",
		Short: "Put a file in a live run's guest",
		Long: "Write this host's FILE, or standard input for -, at PATH in a live run's guest. The scenario's user writes it,\n" +
			"and the run's record says who asked.\n" + homeRunHelp,
		Example: "  amberlab plant last /workspace/NOTICE.md notice.md",
		Args:    cobra.ExactArgs(3),
		RunE: func(c *cobra.Command, args []string) error {
			bits, err := strconv.ParseUint(mode, 8, 9)
			if err != nil {
				return badInputf("--mode %q is not a file's mode (write it in octal, as in 755)", mode)
			}
			plant.Path, plant.Mode = args[1], fs.FileMode(bits)
			if plant.Content, err = readUpTo(args[2], run.MaxPlant); err != nil {
				return err
			}
			return a.sendErrand(c, args[0], func(id, operator string) error {
				plant.Operator = operator
				return plant.Send(c.Context(), a.home, id)
			})
		},
	}
	c.Flags().StringVar(&plant.User, "user", "", "write it as this user of the guest, such as root")
	c.Flags().StringVar(&mode, "mode", "644", "the permissions of a new file, in `OCTAL`")
	return c
}

func (a *app) sendErrand(c *cobra.Command, name string, send func(id, operator string) error) error {
	if err := host.NeedRoot("reaching a live run"); err != nil {
		return err
	}
	folder, err := a.homeRun(c.Context(), name)
	if err != nil {
		return err
	}
	order, _ := newOrder("") // only a reason can be refused
	if err = send(folder.ID(), order.Operator); errors.Is(err, run.ErrNotLive) {
		return badInputf("%w (`%s runs` shows which are)", err, self())
	}
	return err
}

// readUpTo reads a file, or standard input for "-", to one byte past a limit.
func readUpTo(name string, limit int64) (content []byte, err error) {
	from := os.Stdin
	if name != "-" {
		if from, err = os.Open(name); err != nil {
			return nil, badInputf("%w (check the path)", err)
		}
		defer from.Close()
	}
	if content, err = io.ReadAll(io.LimitReader(from, limit+1)); err != nil {
		return nil, badInputf("%w (name a file)", err)
	}
	return content, nil
}
