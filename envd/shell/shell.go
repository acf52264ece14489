//go:build linux

// Package shell is the shell of a guest whose image has none. It has the language
// and the built-in commands of mvdan.cc/sh, and sleep. Any other program must be the image's.
package shell

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"mvdan.cc/sh/v3/interp"
	"mvdan.cc/sh/v3/syntax"
)

// Main takes a shell's arguments, its own name included, and returns its exit status.
// The program must come back here when it is started under that name.
func Main(args []string) int {
	err := run(args[0], args[1:])
	if status, ok := errors.AsType[interp.ExitStatus](err); ok {
		return int(status)
	} else if err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", args[0], err)
		return 2
	}
	return 0
}

func run(self string, args []string) error {
	var params []string
	given := false
	for ; len(args) > 0 && strings.HasPrefix(args[0], "-"); args = args[1:] {
		if strings.HasPrefix(args[0], "--") {
			continue
		}
		given = given || strings.Contains(args[0], "c")
		if flags := strings.NewReplacer("c", "", "l", "", "i", "").Replace(args[0]); flags != "-" {
			params = append(params, flags)
		}
	}
	text, name := "", self
	switch {
	case len(args) > 0 && given:
		if text, args = args[0], args[1:]; len(args) > 0 {
			name, args = args[0], args[1:]
		}
	case len(args) > 0:
		script, err := os.ReadFile(args[0])
		if err != nil {
			return err
		}
		text, name, args, given = string(script), args[0], args[1:], true
	}
	runner, err := interp.New(interp.StdIO(os.Stdin, os.Stdout, os.Stderr), interp.Params(append(append(params, "--"), args...)...), interp.ExecHandlers(withSleep))
	if err != nil {
		return err
	}
	if !given {
		return converse(runner)
	}
	file, err := syntax.NewParser().Parse(strings.NewReader(text), name)
	if err != nil {
		return err
	}
	// The interpreter's background jobs are goroutines, which would end with it.
	if last := len(file.Stmts) - 1; last == 0 && file.Stmts[0].Background {
		return detach(self, file.Stmts[0], append([]string{name}, args...))
	}
	return runner.Run(context.Background(), file)
}

func detach(self string, job *syntax.Stmt, args []string) error {
	job.Background = false
	var text strings.Builder
	if err := syntax.NewPrinter().Print(&text, job); err != nil {
		return err
	}
	return (&exec.Cmd{Path: "/proc/self/exe", Args: append([]string{self, "-c", text.String()}, args...), Stdout: os.Stdout, Stderr: os.Stderr}).Start()
}

// converse runs each line of the input as it comes.
func converse(runner *interp.Runner) (last error) {
	prompt := func() {
		if info, err := os.Stdin.Stat(); err == nil && info.Mode()&os.ModeCharDevice != 0 {
			fmt.Fprint(os.Stderr, "$ ")
		}
	}
	parser := syntax.NewParser()
	prompt()
	for statements, err := range parser.InteractiveSeq(os.Stdin) {
		if err != nil {
			return err
		} else if parser.Incomplete() {
			continue
		}
		for _, statement := range statements {
			if last = runner.Run(context.Background(), statement); runner.Exited() {
				return last
			}
		}
		prompt()
	}
	return last
}

// withSleep is for the loop that waits until a service is ready.
func withSleep(next interp.ExecHandlerFunc) interp.ExecHandlerFunc {
	return func(ctx context.Context, args []string) error {
		if len(args) == 2 && args[0] == "sleep" {
			if span, err := time.ParseDuration(args[1] + "s"); err == nil {
				time.Sleep(span)
				return nil
			}
		}
		return next(ctx, args)
	}
}
