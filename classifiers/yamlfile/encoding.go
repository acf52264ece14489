package yamlfile

import (
	"bytes"
	"encoding/binary"
	"iter"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

var (
	lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")
	// The parser refuses this directive, though it reads the language it names.
	yaml12 = regexp.MustCompile(`\A((?:[ \t]*(?:#.*)?\n)*%YAML[ \t]+1\.)2`)
)

// Text returns a file that Parse accepts as UTF-8 with plain line ends.
func Text(data []byte) string {
	text, _ := new(document).decodeText(data)
	return text
}

// decodeText returns the file as UTF-8 with plain line ends. The parser would
// find the same faults, but without saying on which line.
func (d *document) decodeText(data []byte) (string, error) {
	switch {
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}):
		data = fromUTF16(data, binary.LittleEndian)
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}):
		data = fromUTF16(data, binary.BigEndian)
	}
	text := lineEnds.Replace(strings.TrimLeft(string(data), "\ufeff"))
	for at, r := range characters(text) {
		switch {
		case r == utf8.RuneError && !strings.HasPrefix(text[at.offset:], "\ufffd"):
			return "", d.errorf(at.line, "the text is not valid UTF-8 or UTF-16 (save the file as UTF-8)")
		case r == 0:
			return "", d.errorf(at.line, "the file holds a NUL byte, so it is binary or in another encoding (save it as UTF-8 text)")
		case unicode.IsControl(r) && r != '\t' && !isLineEnd(r), r == 0xfffe, r == 0xffff:
			return "", d.errorf(at.line, `the control character %U is not allowed (remove it, or write \u%04x inside double quotes)`, r, r)
		}
	}
	return yaml12.ReplaceAllString(text, "${1}1"), nil
}

// fromUTF16 ends its result with an invalid byte at the first fault, so that
// one check finds the line for either encoding.
func fromUTF16(data []byte, order binary.ByteOrder) []byte {
	const invalid = 0xff
	out := make([]byte, 0, len(data))
	for ; len(data) >= 2; data = data[2:] {
		r := rune(order.Uint16(data))
		if utf16.IsSurrogate(r) {
			if data = data[2:]; len(data) < 2 {
				return append(out, invalid)
			}
			if r = utf16.DecodeRune(r, rune(order.Uint16(data))); r == utf8.RuneError {
				return append(out, invalid)
			}
		}
		out = utf8.AppendRune(out, r)
	}
	if len(data) > 0 {
		return append(out, invalid)
	}
	return out
}

type position struct{ offset, line, column int }

// characters counts lines and columns as the parser does.
func characters(text string) iter.Seq2[position, rune] {
	return func(yield func(position, rune) bool) {
		line, column := 1, 1
		for offset, r := range text {
			if !yield(position{offset, line, column}, r) {
				return
			}
			if column++; isLineEnd(r) {
				line, column = line+1, 1
			}
		}
	}
}

func isLineEnd(r rune) bool {
	return r == '\n' || r == '\u0085' || r == '\u2028' || r == '\u2029'
}
