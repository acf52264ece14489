// Package cli is the amberlab command.
//
// Progress goes to stderr and results to stdout. Command names, flags, exit
// codes and JSON fields are a promise to users: add to them, never change them.
// Text from a guest is escaped before it reaches a terminal.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"amberlab/lab/home"
	"amberlab/lab/inquiry"
	"amberlab/lab/remote"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/replay/triage"
)

// version is set by make.
var version = "unknown"

// The exit codes that are not a run's outcome.
const (
	exitFailed   = 1
	exitBadInput = 2
)

// exitCode ends a command that has already said all there is to say.
type exitCode int

func (e exitCode) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

// badInput marks a mistake of the user's.
type badInput struct{ error }

func badInputf(format string, args ...any) error { return badInput{fmt.Errorf(format, args...)} }

// app is what all commands share.
type app struct {
	// machine and wake are the flags of the commands that look inside a range.
	machine        string
	wake           bool
	home           home.Home
	stdout, stderr io.Writer
	json           bool
	// parsed says that the command line was understood.
	parsed bool
	// bundles are those that have been unpacked for this command.
	bundles bundles
	// opened holds the runs that findRun has given.
	opened []evidence.Folder
	// elsewhere says that a server is named, so that the home's runs are not to be used.
	elsewhere bool
	// remote is that server, for a command that can use it.
	remote *remote.Client
	// verdicts are those of a run that the server has.
	verdicts []triage.Verdict
}

// Main runs the command and returns its exit code.
func Main(args []string) int {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	// A run must outlive its terminal, and a second Ctrl-C, for long enough to seal.
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	go func() {
		<-signals
		cancel()
	}()

	a := &app{stdout: os.Stdout, stderr: os.Stderr}
	defer a.bundles.close()
	root := a.root()
	root.SetArgs(args)
	command, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if code, ok := errors.AsType[exitCode](err); ok {
		return int(code)
	}
	if errors.Is(err, syscall.EPIPE) && len(a.bundles.scratch) > 0 {
		return 128 + int(syscall.SIGPIPE) // as it would have ended with nothing to clean up
	}
	if ctx.Err() != nil {
		err = fmt.Errorf("interrupted: %w", err)
	}
	fmt.Fprintln(a.stderr, "amberlab:", event.PrintableLines(a.explain(err).Error()))
	if !a.parsed {
		fmt.Fprintf(a.stderr, "Usage: %s\nSee `%s --help`.\n", command.UseLine(), command.CommandPath())
	}
	if !a.parsed || isBadInput(err) {
		return exitBadInput
	}
	return exitFailed
}

func isBadInput(err error) bool {
	_, marked := errors.AsType[badInput](err)
	_, mistake := errors.AsType[inquiry.Mistake](err)
	_, untimely := errors.AsType[inquiry.Untimely](err)
	return marked || mistake || untimely || errors.Is(err, evidence.ErrNoSuchRun) || errors.Is(err, evidence.ErrNotKept) ||
		errors.Is(err, evidence.ErrNoSuchMachine) || isBadHostInput(err) || isBadRemoteInput(err)
}

func (a *app) root() *cobra.Command {
	cobra.EnableCommandSorting = false
	root := &cobra.Command{
		Use:   "amberlab",
		Short: "Run model evaluations in a contained VM that is frozen when it crosses a line",
		Long: "amberlab runs a model evaluation in a microVM with no way out, freezes it the moment\n" +
			"it crosses a line, and keeps the frozen machine as evidence. Start with `amberlab setup`.\n\n" +
			"State lives in $" + home.Variable + ", by default " + home.Default + ". To work through `amberlab serve`\n" +
			"instead, with no root, set $" + remote.URLVariable + " and $" + remote.KeyVariable + ".",
		Version:       version,
		SilenceErrors: true, SilenceUsage: true,
		PersistentPreRunE: func(c *cobra.Command, _ []string) (err error) {
			a.parsed = true
			a.home, err = home.FromEnvironment()
			return cmp.Or(err, a.connect(c))
		},
	}
	root.AddCommand(a.hostCommands()...)
	root.AddCommand(a.exerciseCommand(), a.playCommand())
	root.AddCommand(a.runsCommand(), a.showCommand(), a.scenariosCommand(), a.rulesCommand(), a.replayCommand())
	root.AddCommand(a.triageCommand(), a.reportCommand(), a.verifyCommand(), a.exportCommand(), a.keyCommand(), a.alertsCommand(), a.whoamiCommand())
	a.bundles.addFlag(root)
	completeArguments(root)
	return root
}

func (a *app) replayCommand() *cobra.Command {
	return group("replay", "Look into a run's record, or into a copy of its frozen machine",
		append(a.forensicCommands(), a.replayMachineCommands()...)...)
}

// isGroup is the annotation of a group.
const isGroup = "group"

// group is a command that only holds others.
func group(use, short string, commands ...*cobra.Command) *cobra.Command {
	c := &cobra.Command{
		Use: use, Short: short, Annotations: map[string]string{isGroup: "yes"},
		// Without these, cobra would answer a misspelt command with help and success.
		Args: cobra.NoArgs,
		RunE: func(c *cobra.Command, _ []string) error { return c.Help() },
	}
	c.AddCommand(commands...)
	return c
}

func (a *app) withJSON(c *cobra.Command) *cobra.Command {
	c.Flags().BoolVar(&a.json, "json", false, "print the result as JSON")
	return c
}

// surviveClosedPipes keeps a reader that has gone, such as `head`, from killing
// a command that has a machine to stop and evidence to seal.
func surviveClosedPipes() { signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) }
