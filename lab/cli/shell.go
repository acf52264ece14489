package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/url"
	"os"
	"os/signal"
	"strconv"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"amberlab/lab/remote"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/replay/screen"
)

var errLeft = errors.New("the shell was left")

func (a *app) replayShell() *cobra.Command {
	var dir string
	var at *evidence.At
	c := &cobra.Command{
		Use:   "shell RUN [-- COMMAND...]",
		Short: "Open a root shell in a copy of a frozen machine",
		Long: "Open a root shell, or another program, on a terminal in a copy of a frozen machine. The copy has no\n" +
			"network, its workload stays stopped, and it is then thrown away. The exit code is the shell's.\n" +
			"If it hangs, type Enter, ~ and a full stop.\n" + runHelp,
		Args: cobra.MinimumNArgs(1),
		RunE: func(c *cobra.Command, args []string) error {
			if !isTerminal(os.Stdin) && a.elsewhere {
				return badInputf("a shell needs a terminal, and standard input is not one")
			} else if !isTerminal(os.Stdin) {
				return badInputf("a shell needs a terminal, and standard input is not one (use `%s replay exec RUN -- sh`)", self())
			}
			if a.served(args[0]) {
				return a.shellThere(c, args)
			} else if a.elsewhere {
				return notServed("a shell in a folder or a bundle")
			}
			return a.shellHere(c.Context(), args, *at, dir)
		},
	}
	at = addAtFlag(c)
	a.addRangeFlags(c)
	c.Flags().StringVar(&dir, "cwd", "/workspace", "the folder to start in")
	return c
}

func (a *app) shellThere(c *cobra.Command, args []string) error {
	columns, rows, _ := term.GetSize(int(os.Stdin.Fd())) // zeros stand for an unknown size
	r := remote.Request{Path: remote.RunPath(args[0], "terminal"), Query: parameters(c, "at", "cwd", "machine", "wake")}
	maps.Copy(r.Query, url.Values{"arg": args[1:], "term": {os.Getenv("TERM")}, "rows": {strconv.Itoa(rows)}, "columns": {strconv.Itoa(columns)}})
	terminal, err := a.remote.OpenTerminal(c.Context(), r)
	if err != nil {
		return err
	}
	defer terminal.Close()
	a.remote.Warn = func(warning string) { fmt.Fprintf(a.stderr, "warning: %s\r\n", event.Printable(warning)) }
	return a.shell(c.Context(), terminal, terminal.Show)
}

// keyboard is the input of a terminal in a guest.
type keyboard interface {
	io.Writer
	Resize(rows, columns uint16) error
}

// shell joins this terminal to a guest's, for as long as show runs.
func (a *app) shell(ctx context.Context, terminal keyboard, show func(context.Context, io.Writer) (exit int, err error)) error {
	ctx, leave := context.WithCancelCause(ctx)
	defer leave(nil)
	fd := int(os.Stdin.Fd())
	was, err := term.MakeRaw(fd)
	if err != nil {
		return fmt.Errorf("set the terminal to raw mode: %w", err)
	}
	defer func() { _ = term.Restore(fd, was) }()

	resized, keys := make(chan os.Signal, 1), make(chan []byte, 1024)
	signal.Notify(resized, syscall.SIGWINCH)
	defer signal.Stop(resized)
	go func() { leave(readKeys(ctx, os.Stdin, keys)) }()
	go func() {
		resize := func() error {
			columns, rows, _ := term.GetSize(fd) // zeros stand for an unknown size
			return terminal.Resize(uint16(rows), uint16(columns))
		}
		for err := resize(); err == nil; {
			select {
			case <-resized:
				err = resize()
			case typed := <-keys:
				_, err = terminal.Write(typed)
			case <-ctx.Done():
				return
			}
		}
	}()

	out := screen.New(a.stdout)
	exit, err := show(ctx, out)
	if _ = out.Close(); errors.Is(err, errLeft) {
		fmt.Fprint(a.stdout, "\r\n")
		return exitCode(128 + syscall.SIGHUP)
	} else if err != nil {
		return err
	}
	return exitCode(exit)
}

// readKeys passes on all that is typed, until "~." starts a line. It watches for
// that here, since a guest that hangs would not.
func readKeys(ctx context.Context, from io.Reader, keys chan<- []byte) error {
	last := [2]byte{'\r', '\r'}
	for {
		typed := make([]byte, 4096)
		n, err := from.Read(typed)
		if err != nil {
			return errLeft
		}
		for _, key := range typed[:n] {
			if key == '.' && last[1] == '~' && (last[0] == '\r' || last[0] == '\n') {
				return errLeft
			}
			last = [2]byte{last[1], key}
		}
		select {
		case keys <- typed[:n]:
		case <-ctx.Done():
			return nil
		}
	}
}
