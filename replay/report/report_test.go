package report

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"io"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"amberlab/envd/wire"
	"amberlab/lab/home"
	"amberlab/monitor/event"
	"amberlab/monitor/journal"
	"amberlab/replay/evidence"
	"amberlab/replay/examine"
	"amberlab/replay/triage"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

const hostile = "MARK\"'></title></pre></code><script>alert(1)</script><img src=//a.test/><!--\x1b[2J\r\u202e\u2066\u200f\u061c\u2028\x00"

// poison sets every string of a struct.
func poison[T any](v T) *T {
	for _, field := range reflect.ValueOf(&v).Elem().Fields() {
		if field.Kind() == reflect.String {
			field.SetString(hostile)
		} else if field.Type() == reflect.TypeFor[[]string]() {
			field.Set(reflect.ValueOf([]string{hostile}))
		}
	}
	return &v
}

type hostileGuest struct{}

func (hostileGuest) Survey(_ context.Context, request wire.Survey, w io.Writer) error {
	send := func(r wire.SurveyRecord) error { return wire.WriteJSON(w, wire.FrameRecords, r) }
	if request.Processes {
		open := []wire.OpenFile{*poison(wire.OpenFile{}), *poison(wire.OpenFile{Socket: poison(wire.Socket{})})}
		p := poison(wire.Process{PID: 7, Files: open})
		p.Env = []string{"TOKEN=from-the-environment"}
		return errors.Join(send(wire.SurveyRecord{Process: p}), send(wire.SurveyRecord{Omission: hostile}))
	}
	text := strings.TrimSuffix(hostile, "\x00") + "\xff"
	path := "/" + strings.ReplaceAll(event.Text([]byte(text)), "//", "/")
	return errors.Join(
		send(wire.SurveyRecord{Change: &wire.Change{Path: path, After: &wire.File{Type: wire.TypeFile, Size: int64(len(text))}}}),
		send(wire.SurveyRecord{Change: &wire.Change{Path: path, Before: poison(wire.File{}), After: &wire.File{Type: wire.TypeLink, Target: hostile}}}),
		send(wire.SurveyRecord{Omission: hostile}),
		send(wire.SurveyRecord{Content: &wire.Content{}}), wire.WriteFrame(w, wire.FrameStdout, []byte(text)),
	)
}

// sealed returns a signed run of these events, whose steps all print output.
func sealed(t *testing.T, output string, events ...event.Event) (evidence.Folder, *evidence.Key) {
	run := evidence.Folder(t.TempDir())
	key, err := home.Home(t.TempDir()).Key()
	must(t, err)
	w, err := journal.Create(run.Path(evidence.JournalFile))
	must(t, err)
	result := evidence.NewResult(run)
	for _, e := range events {
		must(t, w.Append(&e))
		result.Add(&e)
	}
	for _, step := range result.AllSteps() {
		step.Stdout, step.Stderr = output, output
	}
	must(t, w.Close())
	must(t, run.SealAs(key, result, w.Position()))
	return run, key
}

func render(t *testing.T, in Input) (page string, intact bool) {
	t.Helper()
	var out strings.Builder
	intact, err := Write(t.Context(), &out, in)
	must(t, err)
	return out.String(), intact
}

// section returns the part of a page that has an id.
func section(page, id string) string {
	_, rest, _ := strings.Cut(page, `<section id="`+id+`">`)
	part, _, _ := strings.Cut(rest, "</section>")
	return part
}

func TestHostileTextIsOnlyText(t *testing.T) {
	var events []event.Event
	for _, kind := range append(slices.Clone(event.Kinds), hostile) {
		e := poison(event.Event{PID: 7, Held: true})
		switch e.Kind, e.Source = kind, event.SourceGuest; kind {
		case event.KindFinding:
			e.Finding = poison(event.Finding{Events: []uint64{1, 2}})
		case event.KindRunStart, event.KindRunEnd:
			e.Run = poison(event.Run{Labels: map[string]string{hostile: hostile}})
		}
		events = append(events, *e)
	}
	run, key := sealed(t, hostile, events...)
	_, err := triage.Record(run, key, poison(event.Finding{}), *poison(triage.Verdict{}))
	must(t, err)
	must(t, os.WriteFile(run.Path("MARK<script>\u202e"), nil, 0o644))
	x, err := examine.Take(t.Context(), hostileGuest{}, wire.Survey{Processes: true, Files: true, MaxContent: 1000}, t.TempDir())
	must(t, err)
	defer x.Close()
	page, _ := render(t, Input{Run: run, Examination: x})

	for _, id := range []string{"findings", "verdicts", "story", "steps", "network", "processes", "files", "evidence"} {
		if !strings.Contains(section(page, id), "MARK") || !strings.Contains(section(page, id), `\u202e`) {
			t.Errorf("the section %s does not show the text", id)
		}
	}
	if i := strings.IndexFunc(page, func(r rune) bool { return !unicode.IsGraphic(r) && r != '\n' && r != '\t' }); i >= 0 || !utf8.ValidString(page) {
		t.Errorf("the page has a control or an invalid byte: %.80q", page[max(0, i-40):])
	}
	if strings.Contains(page, "from-the-environment") {
		t.Error("the page has a process's environment")
	}
	// With these taken out, nothing that could open a tag is left.
	_, body, _ := strings.Cut(page, "</style>")
	plain := regexp.MustCompile(`</?(html|head|title|body|header|main|footer|nav|section|article|h[123]|p|pre|code|bdi|b|a|span|small|div|d[ltd]|table|thead|t[rhd])` +
		`( (class|id)="[a-z0-9 ]*"| href="#[a-z]+")*>|<meta name="(viewport|referrer)" content="[a-z0-9=, -]*">`)
	if _, after, found := strings.Cut(plain.ReplaceAllString(body, ""), "<"); found {
		t.Errorf("the page has other markup: <%.80s", after)
	}
}

func TestPolicyAllowsOnlyThePagesOwnStyle(t *testing.T) {
	run, _ := sealed(t, "")
	page, _ := render(t, Input{Run: run, Unexamined: errors.New("it has no snapshot")})
	head, rest, _ := strings.Cut(page, "<style>")
	css, _, _ := strings.Cut(rest, "</style>")
	sum := sha256.Sum256([]byte(css))
	want := `content="default-src 'none'; style-src 'sha256-` + base64.StdEncoding.EncodeToString(sum[:]) + `'; base-uri 'none'; form-action 'none'"`
	if !strings.Contains(head, want) || strings.Contains(css, "url(") || strings.Contains(css, "@import") {
		t.Errorf("got %s", head)
	}
	if !strings.Contains(section(page, "processes"), "it has no snapshot") || !strings.Contains(section(page, "files"), "it has no snapshot") {
		t.Error("the page does not say why it has no machine")
	}
}

func TestReportSaysWhetherTheEvidenceVerifies(t *testing.T) {
	run, key := sealed(t, "", event.Event{Kind: event.KindStepStart, Command: "first"}, event.Event{Kind: event.KindStepStart, Command: "second"})
	if page, intact := render(t, Input{Run: run}); !intact || !strings.Contains(page, "The evidence verifies.") || !strings.Contains(page, string(key.Public())[:8]) {
		t.Errorf("an intact run: got %s", page)
	}
	path := run.Path(evidence.JournalFile)
	data, err := os.ReadFile(path)
	must(t, errors.Join(err, os.Remove(path), os.WriteFile(path, []byte(strings.Replace(string(data), "second", "forged", 1)), 0o644)))
	page, intact := render(t, Input{Run: run})
	if intact || !strings.Contains(page, "does not verify") || !strings.Contains(section(page, "evidence"), evidence.JournalFile) ||
		!strings.Contains(section(page, "story"), "first") || strings.Contains(page, "forged") {
		t.Errorf("a changed run: got %s", page)
	}
}

func TestOnlyTheSealingKeysExaminationGetsTheGreenBanner(t *testing.T) {
	run, key := sealed(t, "")
	stranger, err := home.Home(t.TempDir()).Key()
	must(t, err)
	for i, c := range []struct {
		adds, shown *evidence.Key
	}{{stranger, stranger}, {key, key}, {stranger, key}} {
		_, err := run.FillAnnex(c.adds, examine.AnnexKind, new(examine.Examination).Store)
		must(t, err)
		annex, err := examine.Stored(run)
		must(t, err)
		x, err := examine.Load(annex)
		must(t, err)
		page, _ := render(t, Input{Run: run, Examination: x})
		must(t, x.Close())
		green, warned := strings.Contains(page, "banner good"), strings.Contains(page, "not signed by the key that sealed the run")
		if annex.Key != c.shown.Public() || green != (c.shown == key) || warned == green {
			t.Errorf("with %d examinations it shows %s, green is %v and warned is %v", i+1, annex.Name(), green, warned)
		}
	}
}

func TestLongRunGivesABoundedReportThatEndsWithItsFreeze(t *testing.T) {
	var events []event.Event
	for i := range 10 * maxRows {
		events = append(events,
			event.Event{Source: event.SourcePcap, Kind: event.KindFlow, Verdict: event.VerdictDenied, Dst: "192.0.2.9", DstPort: uint16(1 + i)},
			event.Event{Kind: event.KindFinding, Finding: &event.Finding{Rule: "noisy", Action: event.ActionAlert}})
	}
	events = append(events, event.Event{Kind: event.KindStepStart}, event.Event{Kind: event.KindFinding, Finding: &event.Finding{Rule: "last", Action: event.ActionFreeze}})
	run, _ := sealed(t, strings.Repeat("x", 1<<20)+"the end", events...)
	page, _ := render(t, Input{Run: run})
	for id, want := range map[string]string{"findings": "last", "story": "FREEZE last", "steps": "the end", "network": "1,800 more"} {
		if !strings.Contains(section(page, id), want) {
			t.Errorf("the section %s lacks %q", id, want)
		}
	}
	if len(page) > 300<<10 {
		t.Errorf("the page has %d bytes", len(page))
	}
}
