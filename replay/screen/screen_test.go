package screen

import (
	"bytes"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

// filtered writes a byte at a time, so that every sequence is cut everywhere.
func filtered(text string) string {
	var out strings.Builder
	f := New(&out)
	for i := range len(text) {
		_, _ = f.Write([]byte{text[i]})
	}
	return out.String()
}

func TestDrawingPasses(t *testing.T) {
	const drawing = "é 日本\t\b\r\n\x1b[01;38;5;208mx\x1b[m\x1b[12;40H\x1b[K\x1b[2J\x1b[?1049h\x1b[?1;25l\x1b=\x1b(0q\x1b(B\x1bM\x1b[1;24r"
	if got := filtered(drawing); got != drawing {
		t.Errorf("got %q", got)
	}
}

func TestAllElseIsDropped(t *testing.T) {
	for name, sequence := range map[string]string{
		"clipboard": "\x1b]52;c;aGk=\a", "title": "\x1b]0;hi\x1b\\", "link": "\x1b]8;;http://a.test\x1b\\", "tmux title": "\x1bkhi\x1b\\",
		"title report": "\x1b[21t", "cursor report": "\x1b[6n", "attributes": "\x1b[c\x1b[>c\x1bZ", "answerback": "\x05",
		"setting report": "\x1bP$qm\x1b\\", "graphics": "\x1b_Ga=q\x1b\\", "mouse": "\x1b[?1000h\x1b[?25;1003h", "printing": "\x1b[5i",
		"keyboard": "\x1b[>1u\x1b[>4;2m", "reset": "\x1bc", "C1": "\u009b\u009d", "bidirectional": "\u202e",
		"too long": "\x1b[" + strings.Repeat("1;", 200) + "m", "a control inside": "\x1b[6\x00",
	} {
		if got := filtered("a" + sequence + "b"); got != "ab" {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestCloseLeavesTheSecondScreen(t *testing.T) {
	var out bytes.Buffer
	f := New(&out)
	_, _ = f.Write([]byte("\x1b[?1049h\x1b[8m"))
	out.Reset()
	if _ = f.Close(); !strings.HasPrefix(out.String(), "\x1b[?1049l") || !strings.Contains(out.String(), "\x1b[m") {
		t.Errorf("got %q", &out)
	}
}

func FuzzOnlyWholeAllowedSequencesPass(f *testing.F) {
	f.Add("\x1b\x1b[1m\x9b6n\xc2\x1b[m\x9d")
	f.Fuzz(func(t *testing.T, text string) {
		got := filtered(text)
		stray := func(r rune) bool { return unicode.IsControl(r) && !strings.ContainsRune("\a\b\t\n\r\x1b", r) }
		if !utf8.ValidString(got) || strings.ContainsFunc(got, stray) || filtered(got) != got {
			t.Errorf("got %q", got)
		}
	})
}
