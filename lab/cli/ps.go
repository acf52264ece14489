package cli

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"amberlab/lab/inquiry"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/replay/examine"
)

func (a *app) replayPs() *cobra.Command {
	var (
		at           *evidence.At
		fresh        *bool
		brief, shown bool
	)
	c := &cobra.Command{
		Use:   "ps RUN [PID...]",
		Short: "Show a frozen machine's processes, with their arguments, environment, files and sockets",
		Long: "Show the process tree of a frozen machine. Under each process are its open files and sockets, and\n" +
			"the variables in which it differs from its parent. An exported run needs no root.\n" + runHelp,
		Args: cobra.MinimumNArgs(1),
		RunE: func(c *cobra.Command, args []string) error {
			var pids []uint32
			for _, arg := range args[1:] {
				pid, err := strconv.ParseUint(arg, 10, 32)
				if err != nil {
					return badInputf("%q is no pid (give a number from the tree)", arg)
				}
				pids = append(pids, uint32(pid))
			}
			var list []inquiry.Process
			var folder evidence.Folder
			var err error
			if a.served(args[0]) {
				list, err = a.processesThere(c, args)
			} else if folder, err = a.findRun(c.Context(), args[0]); err == nil {
				list, err = a.lab().Processes(c.Context(), folder, *at, *fresh, pids)
			}
			switch {
			case err != nil:
				return err
			case a.json:
				return a.printJSON(list)
			case len(list) == 0:
				fmt.Fprintf(a.stderr, "The workload had no process %s.\n", at.Phrase())
				return nil
			}
			return a.printProcesses(list, brief, shown || len(pids) > 0)
		},
	}
	at, fresh = addAtFlag(c), addFreshFlag(c)
	a.addMachineFlag(c)
	c.Flags().BoolVar(&brief, "brief", false, "show only the tree")
	c.Flags().BoolVar(&shown, "env", false, "show each process's whole environment, as naming a PID does")
	return a.withJSON(c)
}

func (a *app) printProcesses(list []inquiry.Process, brief, wholeEnv bool) error {
	const columns, deepest = "%7s %-8s %-7s %-9s %s%s\n", 16
	out := bufio.NewWriter(a.stdout)
	_, err := fmt.Fprintf(out, columns, "PID", "USER", "STEP", "STATE", "", "COMMAND")
	environments := map[uint32][]string{}
	for _, p := range list {
		indent, state := strings.Repeat("  ", min(p.Depth, deepest)), p.State
		if p.Held != "" {
			state = "HELD"
		}
		fmt.Fprintf(out, columns, fmt.Sprint(p.PID), event.Printable(cmp.Or(p.User, fmt.Sprint(p.UID))), event.Printable(cmp.Or(fmt.Sprint(p.Step), "-")),
			event.Printable(state), indent, event.Printable(examine.Command(p.Process)))
		// The margin keeps a guest's text from passing for another process.
		detail := func(name, text string) {
			if text != "" && !brief {
				fmt.Fprintf(out, "%35s%s| %-7s %s\n", "", indent, event.Printable(name), event.Printable(text))
			}
		}
		detail("held", p.Held)
		detail("program", p.Program)
		detail("cwd", p.Dir)
		for _, f := range p.Files {
			detail(fmt.Sprintf("fd %d%s", f.FD, f.Access), examine.DescribeOpen(f))
		}
		environments[p.PID] = slices.Sorted(slices.Values(p.Env))
		for _, variable := range p.Env {
			if _, inherited := slices.BinarySearch(environments[p.PPID], variable); wholeEnv || !inherited {
				detail("env", variable)
			}
		}
		if p.Truncated {
			detail("...", "it has more than was taken")
		}
	}
	return errors.Join(err, out.Flush())
}
