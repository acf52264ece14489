package classifiers

import (
	"errors"
	"strings"
	"unicode/utf8"

	"amberlab/classifiers/yamlfile"
	"amberlab/monitor/event"
)

const (
	maxMessageBytes = 2048 // as written in the rule
	maxValueChars   = 256  // of each value put into it
)

// message is a sentence with {{expressions}} in it.
type message []messagePart

type messagePart struct {
	text  string
	value *expression // follows text, or is nil
}

func (c *compiler) message(n *yamlfile.Node) message { return c.messageFrom(n, n.Text()) }

// messageFrom blames n for any fault in text.
func (c *compiler) messageFrom(n *yamlfile.Node, text string) message {
	rest := strings.TrimRight(text, " \t\n")
	if len(rest) > maxMessageBytes {
		n.Failf("the message is longer than the limit of %d bytes (keep it to one sentence)", maxMessageBytes)
		return nil
	}
	var m message
	for line := 1; rest != ""; {
		text, after, opened := strings.Cut(rest, "{{")
		line += strings.Count(text, "\n")
		part := messagePart{text: strings.ReplaceAll(text, "\n", " ")}
		if rest = after; opened {
			source, after, closed := strings.Cut(rest, "}}")
			if !closed {
				n.FailInTextf(line, "the message opens {{ and does not close it (add }})")
			}
			part.value = c.value(n, source, line)
			line += strings.Count(source, "\n")
			rest = after
		}
		m = append(m, part)
	}
	return m
}

// render writes "?" for a value that fails, so that the finding is not lost.
func (m message) render(in *input) (string, error) {
	var out strings.Builder
	var errs error
	for _, part := range m {
		out.WriteString(part.text)
		if part.value == nil {
			continue
		}
		text, err := part.value.text(in)
		if err != nil {
			text, errs = "?", errors.Join(errs, err)
		}
		out.WriteString(shorten(text))
	}
	return event.Printable(out.String()), errs
}

func shorten(s string) string {
	end := 0
	for range maxValueChars {
		_, size := utf8.DecodeRuneInString(s[end:])
		if end += size; end == len(s) {
			return s
		}
	}
	return s[:end] + "..."
}
