//go:build linux

package builder

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"

	"amberlab/monitor/event"
)

const (
	maxLine = 4 << 10
	// maxRefusals bounds the hosts that one machine's log names.
	maxRefusals = 32
)

func printable(text string) string { return event.PrintableLines(text) }

// explain says where an error arose, and keeps its kind.
func explain(where string, err error) error {
	wrapped := fmt.Errorf("%s: %w", printable(where), err)
	if _, is := errors.AsType[Mistake](err); is {
		return Mistake{wrapped}
	}
	return wrapped
}

// stepLog takes a machine's output and its gateway's events, from many goroutines.
type stepLog struct {
	mu      sync.Mutex
	to      io.Writer
	partial []byte
	refused map[string]bool
}

func (l *stepLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.partial = append(l.partial, p...); ; {
		end := bytes.IndexByte(l.partial, '\n') + 1
		if end == 0 && len(l.partial) < maxLine {
			return len(p), nil
		} else if end == 0 {
			end = len(l.partial)
		}
		l.line(string(l.partial[:end]))
		l.partial = l.partial[end:]
	}
}

// line keeps only the last of what a progress bar has drawn.
func (l *stepLog) line(text string) {
	text = strings.TrimRight(text, "\r\n")
	fmt.Fprintln(l.to, "  |", printable(text[strings.LastIndexByte(text, '\r')+1:]))
}

func (l *stepLog) flush() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.partial) > 0 {
		l.line(string(l.partial))
	}
	l.partial = nil
}

func (l *stepLog) see(e event.Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if e.Kind != event.KindRefusal || len(l.refused) == maxRefusals {
		return
	}
	target := e.Name
	if target == "" {
		target = fmt.Sprintf("%s:%d", e.Dst, e.DstPort)
	}
	if !l.refused[target] {
		l.refused[target] = true
		fmt.Fprintln(l.to, printable(fmt.Sprintf("  The gateway refused %s (%s)", target, strings.TrimSuffix(e.Cause+": "+e.Detail, ": "))))
	}
}

// untilDone lets a long copy be cancelled.
type untilDone struct {
	ctx context.Context
	io.Reader
}

func (r untilDone) Read(p []byte) (int, error) {
	if err := context.Cause(r.ctx); err != nil {
		return 0, err
	}
	return r.Reader.Read(p)
}
