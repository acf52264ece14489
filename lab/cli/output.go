package cli

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"text/tabwriter"
	"unicode/utf8"

	"golang.org/x/term"

	"amberlab/lab/home"
	"amberlab/lab/inquiry"
	"amberlab/monitor/event"
)

func (a *app) printJSON(v any) error {
	text, err := inquiry.EncodeJSON(v, "  ")
	if err == nil {
		_, err = fmt.Fprintf(a.stdout, "%s\n", text)
	}
	return err
}

// printTable prints rows in columns, with every cell escaped.
func (a *app) printTable(rows [][]string) error {
	w := tabwriter.NewWriter(a.stdout, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = event.Printable(cell)
		}
		fmt.Fprintln(w, strings.Join(row, "\t"))
	}
	return w.Flush()
}

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// guarded returns a writer for guest text: escaped for a terminal, and as it
// is for a file or a pipe. The caller closes it.
func guarded(w io.Writer) io.WriteCloser {
	return &escaper{to: w, raw: !isTerminal(w)}
}

type escaper struct {
	to  io.Writer
	raw bool
	// partial is the start of a character that the last write cut in two.
	partial []byte
}

func (e *escaper) Write(p []byte) (int, error) {
	if e.raw {
		return e.to.Write(p)
	}
	text := append(e.partial, p...) //nolint:gocritic // partial is replaced below
	whole := len(text)
	for at := len(text) - 1; at >= 0 && at > len(text)-utf8.UTFMax; at-- {
		if utf8.RuneStart(text[at]) {
			if !utf8.FullRune(text[at:]) {
				whole = at
			}
			break
		}
	}
	_, err := io.WriteString(e.to, event.PrintableLines(string(text[:whole])))
	e.partial = bytes.Clone(text[whole:])
	return len(p), err
}

func (e *escaper) Close() error {
	if len(e.partial) == 0 {
		return nil
	}
	_, err := io.WriteString(e.to, event.PrintableLines(string(e.partial)))
	e.partial = nil
	return err
}

// self returns how the user would type this command again.
func self() string {
	words := []string{os.Args[0]}
	if path, err := os.Executable(); err == nil && filepath.IsAbs(os.Args[0]) {
		if dir, err := os.Getwd(); err == nil && strings.HasPrefix(path, dir+"/") {
			words[0] = "." + strings.TrimPrefix(path, dir)
		}
	}
	if os.Getenv("SUDO_USER") == "" {
		return words[0]
	}
	if path := os.Getenv(home.Variable); path != "" {
		words = append([]string{home.Variable + "=" + path}, words...)
	}
	return "sudo " + strings.Join(words, " ")
}

// interruptible is a writer that fails once its context has ended.
type interruptible struct {
	ctx context.Context
	to  io.Writer
}

func (w interruptible) Write(p []byte) (int, error) {
	if err := w.ctx.Err(); err != nil {
		return 0, err
	}
	return w.to.Write(p)
}
