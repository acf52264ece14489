package cli

import (
	"strings"
	"testing"
)

func TestEscaperGivesTheSameTextHoweverItIsCut(t *testing.T) {
	const in, want = "é日😀\x1b[2J\u009b\xff\n\xe6\x97", `é日😀\x1b[2J\u009b\xff` + "\n" + `\xe6\x97`
	for size := 1; size <= len(in); size++ {
		var out strings.Builder
		e := &escaper{to: &out}
		for at := 0; at < len(in); at += size {
			if _, err := e.Write([]byte(in[at:min(at+size, len(in))])); err != nil {
				t.Fatal(err)
			}
		}
		if err := e.Close(); err != nil || out.String() != want {
			t.Errorf("in writes of %d: got %q, %v", size, out.String(), err)
		}
	}
}
