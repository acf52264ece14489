package journal

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"amberlab/monitor/event"
)

// linesOf writes a journal of n events. Line i is event i.
func linesOf(t testing.TB, n int) ([]string, Position) {
	path := filepath.Join(t.TempDir(), FileName)
	w, err := Create(path)
	for i := 0; i < n && err == nil; i++ {
		err = w.Append(&event.Event{Kind: event.KindOpen, Path: fmt.Sprint("/file-", i+1)})
	}
	if err != nil || w.Close() != nil {
		t.Fatal(err)
	}
	text, _ := os.ReadFile(path)
	return slices.Collect(strings.Lines(string(text))), w.Position()
}

func audited(t *testing.T, lines []string, end Position, standIns bool) string {
	t.Helper()
	faults, err := Audit(strings.NewReader(strings.Join(lines, "")), end, standIns)
	if err != nil {
		t.Fatal(err)
	}
	var all []string
	for _, f := range faults {
		all = append(all, strings.TrimSpace(fmt.Sprintf("%s %d-%d %s", f.Problem, f.First, f.Last, f.Note)))
	}
	return strings.Join(all, ", ")
}

func TestAuditNamesEachEventAtEveryPlace(t *testing.T) {
	const n = 7
	whole, end := linesOf(t, n)
	for k := 1; k <= n; k++ {
		replace := func(old, with string) []string {
			return slices.Replace(slices.Clone(whole), k, k+1, strings.Replace(whole[k], old, with, 1))
		}
		r, _ := parseRecord([]byte(whole[k]))
		seq := fmt.Sprintf(`"seq":%d,`, k)
		for name, c := range map[string]struct {
			lines []string
			want  string
		}{
			"body":      {replace("/file-", "/other-"), Changed},
			"chain":     {replace(r.chain, strings.Repeat("0", 64)), Changed},
			"far seq":   {replace(seq, `"seq":999,`), Changed},
			"garbage":   {replace(whole[k], "nonsense\n"), Changed},
			"stand-in":  {replace(whole[k], fmt.Sprintf(`{"digest":"%x","chain":"%s","event":{"seq":%d}}`+"\n", r.digest, r.chain, k)), Changed},
			"dropped":   {replace(whole[k], ""), Dropped},
			"doubled":   {replace(whole[k], whole[k]+whole[k]), Added},
			"copy last": {append(slices.Clone(whole), whole[k]), Added},
		} {
			if got, want := audited(t, c.lines, end, false), fmt.Sprintf("%s %d-%d", c.want, k, k); got != want {
				t.Errorf("%s of event %d: got %q, want %q", name, k, got, want)
			}
		}
		for to := 1; to <= n; to++ {
			moved := slices.Insert(slices.Delete(slices.Clone(whole), k, k+1), to, whole[k])
			got := audited(t, moved, end, false)
			// Of two neighbours that swapped, either can be said to have moved.
			swapped := (to == k+1 || to == k-1) && got == fmt.Sprintf("reordered %d-%d", to, to)
			if want := fmt.Sprintf("reordered %d-%d", k, k); to != k && got != want && !swapped || to == k && got != "" {
				t.Errorf("event %d moved to %d: got %q", k, to, got)
			}
		}
	}
}

func TestAuditOfLargerForgeries(t *testing.T) {
	whole, end := linesOf(t, 10)
	other, _ := linesOf(t, 10)
	longer, _ := linesOf(t, 2*maxStretches)
	slices.Reverse(longer[1:])
	eighth, _ := parseRecord([]byte(whole[8]))
	for name, c := range map[string]struct {
		lines []string
		end   Position
		want  string
	}{
		"cut short": {whole[:8], end, "dropped 8-10"},
		"emptied":   {nil, end, "changed 0-0 its first line is not the header, dropped 1-10"},
		"run on":    {whole, Position{Seq: 8, Chain: eighth.chain}, "added 9-10"},
		"several":   {slices.Concat(whole[:2], whole[4:7], []string{strings.Replace(whole[7], "file", "x", 1)}, whole[8:]), end, "dropped 2-3, changed 7-7"},
		"junk":      {slices.Insert(slices.Clone(whole), 4, "junk\n"), end, "changed 0-0 a line that is no event was added"},
		"rewritten": {other, end, "changed 0-0 its chain was made anew, so the event cannot be named"},
		"shuffled":  {longer, end, "changed 0-0 the chain breaks in too many places to list"},
	} {
		if got := audited(t, c.lines, c.end, false); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestWithholdKeepsTheChainAndDropsTheSalt(t *testing.T) {
	whole, end := linesOf(t, 3)
	var out bytes.Buffer
	count, err := Withhold(&out, strings.NewReader(strings.Join(whole, "")), func(e *event.Event) bool {
		if e.Seq == 2 {
			e.Path = "gone"
		}
		return e.Seq == 2
	})
	lines := slices.Collect(strings.Lines(out.String()))
	salt := whole[2][len(beforeSalt):][:2*saltBytes]
	if err != nil || count != 1 || lines[1] != whole[1] || lines[3] != whole[3] || strings.Contains(lines[2], salt) || strings.Contains(lines[2], "file-2") {
		t.Fatalf("got %d, %v:\n%s", count, err, &out)
	}
	if got := audited(t, lines, end, true); got != "" {
		t.Error(got)
	}
	r := NewReader(bytes.NewReader(out.Bytes()), Position{})
	for _, want := range []string{"/file-1", "gone", "/file-3"} {
		if e, err := r.Next(); err != nil || e.Path != want {
			t.Errorf("got %q, %v", e.Path, err)
		}
	}
}

func FuzzAudit(f *testing.F) {
	whole, end := linesOf(f, 6)
	f.Add([]byte{0, 1, 2, 3, 4, 5, 6})
	f.Add([]byte{0, 1, 3, 2, 2, 6, 9})
	f.Fuzz(func(t *testing.T, order []byte) {
		var lines []string
		for _, i := range order {
			line := whole[int(i)%len(whole)]
			if i > 200 {
				line = strings.Replace(line, `"seq":`, `"seq":1`, 1)
			}
			lines = append(lines, line)
		}
		if got := audited(t, lines, end, false); (got == "") != slices.Equal(lines, whole) {
			t.Errorf("%v: got %q", order, got)
		}
	})
}
