// Package screen lets a hostile guest draw on a person's terminal, and no more.
//
// Text, colours, cursor movement and the modes that editors and pagers use pass.
// All else is dropped: whatever makes a terminal answer, which is input that
// the guest chose, and titles, links, the clipboard, files, fonts and printing.
// A guest can still draw anything, a false prompt included.
package screen

import (
	"io"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	escape = 0x1b
	bell   = 0x07
	// maxSequence is longer than any sequence that passes.
	maxSequence = 96
	// maxString bounds what a string with no end can hide.
	maxString = 4096
)

// allowed matches what follows the escape in a sequence that passes.
var allowed = regexp.MustCompile(`\A(` + strings.Join([]string{
	`[78=>DEM]`,                              // the saved cursor, the keypad, scrolling
	`[()][0B]`,                               // line drawing
	`\[[0-9;:]*m`,                            // colours
	`\[(\d{0,4};)?\d{0,4}[@A-HJ-MPSTXZbdfr]`, // moving, erasing, scrolling
	`\[[su]`,                                 // the saved cursor
	`\[4[hl]`,                                // inserting
	`\[\?((1|7|12|25|47|1047|1048|1049|2004);?)+[hl]`, // cursor keys, wrapping, the cursor, the second screen, pasting
}, "|") + `)\z`)

// Filter passes on what is safe of a guest's output. It is not safe for
// concurrent use.
type Filter struct {
	to io.Writer
	// pending is an unfinished character or sequence.
	pending []byte
	// hidden counts down the bytes of a string that is being dropped.
	hidden int
	// second says that the second screen is showing, and changed that any sequence has passed.
	second, changed bool
}

// New returns a filter in front of a terminal.
func New(terminal io.Writer) *Filter { return &Filter{to: terminal} }

func (f *Filter) Write(p []byte) (int, error) {
	safe := make([]byte, 0, len(p))
	for _, b := range p {
		safe = f.take(safe, b)
	}
	_, err := f.to.Write(safe)
	return len(p), err
}

func (f *Filter) take(safe []byte, b byte) []byte {
	switch {
	case b == escape:
		f.pending, f.hidden = append(f.pending[:0], b), 0
	case f.hidden > 0:
		if f.hidden--; b == bell {
			f.hidden = 0
		}
	case len(f.pending) > 0 && f.pending[0] == escape:
		return f.sequence(safe, b)
	default:
		for f.pending = append(f.pending, b); len(f.pending) > 0 && utf8.FullRune(f.pending); {
			r, size := utf8.DecodeRune(f.pending)
			if f.pending = f.pending[size:]; unicode.IsGraphic(r) || strings.ContainsRune("\a\b\t\n\r", r) {
				safe = utf8.AppendRune(safe, r)
			}
		}
	}
	return safe
}

func (f *Filter) sequence(safe []byte, b byte) []byte {
	if len(f.pending) < maxSequence {
		f.pending = append(f.pending, b)
	}
	body := f.pending[1:]
	switch first := len(body) == 1; {
	case first && strings.IndexByte("]PX^_k", b) >= 0:
		f.hidden = maxString
	case first && b == '[', b >= ' ' && b <= '/', body[0] == '[' && b >= '0' && b <= '?':
		return safe
	case len(f.pending) < maxSequence && allowed.Match(body):
		safe, f.changed = append(safe, f.pending...), true
		if text := string(body); strings.HasPrefix(text, "[?") && (strings.Contains(text, "47") || strings.Contains(text, "1049")) {
			f.second = b == 'h'
		}
	}
	f.pending = f.pending[:0]
	return safe
}

// Close undoes all that the guest may have set.
func (f *Filter) Close() error {
	if !f.changed {
		return nil
	}
	// Setting the scrolling region moves the cursor, so that is saved around it.
	reset := "\x1b7\x1b[r\x1b8\x1b[m\x1b(B\x1b>\x1b[4l\x1b[?1;2004l\x1b[?7;25h"
	if f.second {
		reset = "\x1b[?1049l" + reset
	}
	_, err := io.WriteString(f.to, reset)
	return err
}
