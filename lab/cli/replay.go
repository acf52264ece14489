//go:build linux

package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"amberlab/envd/client"
	"amberlab/lab/inquiry"
	"amberlab/lab/run"
	"amberlab/replay/evidence"
)

// replayMachineCommands are the replay commands that start a machine.
func (a *app) replayMachineCommands() []*cobra.Command {
	return []*cobra.Command{a.replayExec(), a.replayShell(), a.replayContinue()}
}

func (a *app) replayExec() *cobra.Command {
	command := client.Command{User: "root", Investigator: true}
	var at *evidence.At
	c := &cobra.Command{
		Use:   "exec RUN -- COMMAND...",
		Short: "Run a command as root in a copy of a frozen machine",
		Long: "Run a command as root in a copy of a frozen machine, which has no network and whose workload\n" +
			"stays stopped. The copy is then thrown away. The exit code is the command's. All the machines of a\n" +
			"range are restored, on their private networks.\n" + runHelp,
		Example: "  amberlab replay exec last -- ps -f -u agent\n  amberlab replay exec last -- sh -c 'ls -l /proc/*/cwd'",
		Args:    cobra.MinimumNArgs(2),
		RunE: func(c *cobra.Command, args []string) error {
			if command.Timeout < 0 {
				return badInputf("--timeout %s is negative (give a time such as 30s)", command.Timeout)
			}
			folder, err := a.findRun(c.Context(), args[0])
			if err != nil {
				return err
			}
			command.Args = args[1:]
			return a.inCopy(c.Context(), folder, *at, func(envd *client.Client) error { return a.exec(c.Context(), envd, command) })
		},
	}
	at = addAtFlag(c)
	a.addRangeFlags(c)
	c.Flags().StringVar(&command.Dir, "cwd", run.Workspace, "the folder to start in")
	c.Flags().DurationVar(&command.Timeout, "timeout", 10*time.Minute, "kill the command after this long; 0 for never")
	return c
}

func (a *app) inCopy(ctx context.Context, folder evidence.Folder, at evidence.At, use func(*client.Client) error) error {
	surviveClosedPipes()
	return a.lab().InRange(ctx, folder, at, a.wake, use)
}

func (a *app) exec(ctx context.Context, envd *client.Client, command client.Command) error {
	stdout, stderr := guarded(a.stdout), guarded(a.stderr)
	command.Stdout, command.Stderr = stdout, stderr
	if !isTerminal(os.Stdin) {
		command.Stdin = os.Stdin
	}
	result, err := envd.Exec(ctx, command)
	if err := errors.Join(err, stdout.Close(), stderr.Close()); errors.Is(err, syscall.EPIPE) {
		return exitCode(128 + syscall.SIGPIPE) // as if the command itself had written there
	} else if err != nil {
		return err
	}
	if result.TimedOut {
		fmt.Fprintf(a.stderr, "amberlab: the command was killed after %s (raise --timeout)\n", command.Timeout)
	}
	return exitCode(result.Exit)
}

func (a *app) shellHere(ctx context.Context, args []string, at evidence.At, dir string) error {
	folder, err := a.findRun(ctx, args[0])
	if err != nil {
		return err
	}
	command, terminal := inquiry.Shell(args[1:], dir, os.Getenv("TERM")), client.NewTerminal()
	return a.inCopy(ctx, folder, at, func(envd *client.Client) error {
		return a.shell(ctx, terminal, func(ctx context.Context, screen io.Writer) (int, error) {
			command.Stdout, command.Stderr = screen, screen
			result, err := envd.ExecOnTerminal(ctx, command, terminal)
			return result.Exit, err
		})
	})
}
