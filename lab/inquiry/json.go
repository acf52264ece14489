package inquiry

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// EncodeJSON escapes what JSON allows raw but a terminal acts on: C1 controls
// and bidirectional overrides. The value is the same.
func EncodeJSON(v any, indent string) ([]byte, error) {
	var raw bytes.Buffer
	encoder := json.NewEncoder(&raw)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(v); err != nil {
		return nil, err
	}
	safe := make([]byte, 0, raw.Len())
	for _, r := range strings.TrimSuffix(raw.String(), "\n") {
		if r == '\n' || unicode.IsGraphic(r) {
			safe = utf8.AppendRune(safe, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			safe = fmt.Appendf(safe, `\u%04x`, unit)
		}
	}
	return safe, nil
}

// JSONList writes one JSON array, without holding it in memory.
type JSONList struct {
	to    *bufio.Writer
	begun bool
}

// NewJSONList writes nothing yet.
func NewJSONList(to io.Writer) *JSONList { return &JSONList{to: bufio.NewWriter(to)} }

// Add writes an item.
func (l *JSONList) Add(v any) error {
	text, err := EncodeJSON(v, "")
	if err != nil {
		return err
	}
	separator := "["
	if l.begun {
		separator = ","
	}
	l.begun = true
	_, err = fmt.Fprintf(l.to, "%s\n%s", separator, text)
	return err
}

// End completes the array.
func (l *JSONList) End() error {
	if !l.begun {
		fmt.Fprint(l.to, "[")
	}
	fmt.Fprint(l.to, "\n]\n")
	return l.to.Flush()
}
