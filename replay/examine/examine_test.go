package examine_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"amberlab/envd/wire"
	"amberlab/lab/home"
	"amberlab/lab/labtest"
	"amberlab/monitor/journal"
	"amberlab/replay/evidence"
	"amberlab/replay/examine"
)

// answers is a guest that says what a test chooses: records, and strings as content.
type answers []any

func (a answers) Survey(_ context.Context, request wire.Survey, w io.Writer) (err error) {
	for _, part := range a {
		switch part := part.(type) {
		case string:
			if request.Files {
				err = wire.WriteFrame(w, wire.FrameStdout, []byte(part))
			}
		case wire.SurveyRecord:
			if request.Processes == (part.Process != nil) {
				err = wire.WriteJSON(w, wire.FrameRecords, part)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// change adds a change, whose sides are a *wire.File, a file's text, or nil.
func (a answers) change(path string, before, after any) answers {
	number := 0
	for _, part := range a {
		if record, ok := part.(wire.SurveyRecord); ok && record.Change != nil {
			number++
		}
	}
	c := &wire.Change{Path: path}
	a = append(a, wire.SurveyRecord{Change: c})
	for i, side := range []any{before, after} {
		f, _ := side.(*wire.File)
		if text, ok := side.(string); ok {
			f = &wire.File{Type: wire.TypeFile, Mode: 0o6777, Size: int64(len(text))}
			a = append(a, wire.SurveyRecord{Content: &wire.Content{Change: number, Before: i == 0}}, text)
		}
		*[]**wire.File{&c.Before, &c.After}[i] = f
	}
	return a
}

func (a answers) try(t *testing.T) (*examine.Examination, error) {
	return examine.Take(t.Context(), a, wire.Survey{Processes: true, Files: true, MaxContent: 100}, t.TempDir())
}

func (a answers) take(t *testing.T) *examine.Examination {
	t.Helper()
	x, err := a.try(t)
	labtest.Check(t, err)
	t.Cleanup(func() { labtest.Check(t, x.Close()) })
	return x
}

func TestHostileAnswerIsRefused(t *testing.T) {
	var none answers
	file := &wire.File{Type: wire.TypeFile, Size: 2}
	content := func(change int) wire.SurveyRecord { return wire.SurveyRecord{Content: &wire.Content{Change: change}} }
	for want, all := range map[string][]answers{
		"is not a path": {
			none.change("/../a", nil, "x"), none.change("a", nil, "x"), none.change("/", nil, "x"),
			none.change(`/a/\x2e\x2e/\x2e\x2e/b`, nil, "x"), none.change("/a\x00", nil, "x"),
		},
		"is empty":      {none.change("/a", nil, nil)},
		"negative size": {none.change("/a", nil, &wire.File{Size: -1})},
		"belongs to no file": {
			{"x"}, {content(0)}, {content(-1)}, append(none.change("/a", file, nil), content(0)),
			append(none.change("/a", nil, file), content(0), "abc"), append(none.change("/a", nil, "x"), content(0)),
		},
		"more content than was asked for": {none.change("/a", nil, strings.Repeat("x", 60)).change("/b", nil, strings.Repeat("x", 60))},
		"too many records":                {slices.Repeat(answers{wire.SurveyRecord{Omission: "x"}}, wire.MaxSurveyOmissions+1)},
		"too long":                        {slices.Repeat(answers{wire.SurveyRecord{Omission: strings.Repeat(",", 3<<20)}}, 8)},
		"over the limit":                  {{wire.SurveyRecord{Omission: strings.Repeat("x", wire.MaxSurveyRecord)}}},
	} {
		for i, a := range all {
			if _, err := a.try(t); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s %d: got %v", want, i, err)
			}
		}
	}
}

func TestFileThatCameInPartHasNoContent(t *testing.T) {
	claimed := &wire.File{Type: wire.TypeFile, Size: 2, SHA256: "the guest's"}
	x := append(answers{}.change("/a", nil, claimed), wire.SurveyRecord{Content: &wire.Content{}}, "x").change("/b", nil, "whole").take(t)
	if x.Changes[0].After.SHA256 != "" || x.Untaken() != 1 || x.Hunks(&x.Changes[1]) != "@@ -0,0 +1,1 @@\n+whole\n\\ No newline at end of file\n" {
		t.Errorf("got %+v and %q", x.Changes[0].After, x.Hunks(&x.Changes[1]))
	}
}

func TestExtractionMakesOnlyPlainFilesInItsFolder(t *testing.T) {
	top := t.TempDir()
	x := answers{}.
		change("/link", nil, &wire.File{Type: wire.TypeLink, Target: top}).change("/link/through", nil, "a").
		change("/device", nil, &wire.File{Type: wire.TypeDevice, Target: "char 1:3"}).change("/fifo", nil, &wire.File{Type: wire.TypeFIFO}).
		change("/setuid", nil, "b").change("/setuid", nil, "twice").change("/setuid/below", nil, "c").
		change("/sticky", nil, &wire.File{Type: wire.TypeFolder, Mode: 0o3777}).change("/gone", "d", nil).
		change("/"+strings.Repeat("long", 100), nil, "e").take(t)
	done, err := x.Extract(filepath.Join(top, "out"))
	labtest.Check(t, err)
	got := map[string]string{}
	labtest.Check(t, fs.WalkDir(os.DirFS(top), ".", func(name string, entry fs.DirEntry, err error) error {
		info, _ := entry.Info()
		data, _ := os.ReadFile(filepath.Join(top, name))
		allowed := fs.FileMode(0o644)
		if entry.IsDir() {
			allowed = fs.ModeDir | 0o755
		}
		if got[name] = string(data); name != "." && info.Mode()&^allowed != 0 {
			t.Errorf("%s has mode %s", name, info.Mode())
		}
		return err
	}))
	want := map[string]string{".": "", "out": "", "out/link": "", "out/link/through": "a", "out/setuid": "b", "out/sticky": ""}
	if diff := cmp.Diff(want, got); diff != "" || done.Files != 2 || len(done.Skipped) != 6 {
		t.Errorf("got %+v\n%s", done, diff)
	}
	if _, err := x.Extract(top); err == nil {
		t.Error("a folder that is in use was extracted into")
	}
}

func TestTwoMomentsAreCompared(t *testing.T) {
	early := answers{}.change("/again", "0\n", "1\n").change("/back", "0\n", "1\n").change("/brief", nil, "1\n").change("/still", nil, "1\n").change("/gone", "0\n", nil).take(t)
	late := answers{}.change("/again", "0\n", "2\n").change("/new", nil, "2\n").change("/still", nil, "1\n").change("/gone", "0\n", nil).take(t)
	late.Since(early)
	var got []string
	for _, c := range late.Changes {
		_, hunk, _ := strings.Cut(late.Hunks(&c), "\n")
		got = append(got, fmt.Sprint(examine.Verb(&c), " ", c.Path, " ", strings.Fields(hunk)))
	}
	if diff := cmp.Diff([]string{"changed /again [-1 +2]", "changed /back [-1 +0]", "removed /brief [-1]", "added /new [+2]"}, got); diff != "" {
		t.Error(diff)
	}
}

func TestTreeHoldsEveryProcessWhateverItsParent(t *testing.T) {
	var a answers
	for _, pair := range [][2]uint32{{3, 9}, {4, 5}, {5, 4}, {6, 6}, {9, 1}} {
		a = append(a, wire.SurveyRecord{Process: &wire.Process{PID: pair[0], PPID: pair[1]}})
	}
	got := ""
	for _, branch := range a.take(t).Tree() {
		got += fmt.Sprintf("%d@%d ", branch.PID, branch.Depth)
	}
	if got != "9@0 3@1 4@0 5@1 6@0 " {
		t.Error(got)
	}
}

func TestStoredExamination(t *testing.T) {
	h := home.Home(t.TempDir())
	key, err := h.Key()
	labtest.Check(t, err)
	x := append(answers{}.change("/b", "old\n", "new\n").change("/a", nil, "same\n").change("/c", nil, "same\n"),
		wire.SurveyRecord{Process: &wire.Process{PID: 7, Env: []string{"TOKEN=hidden"}}}, wire.SurveyRecord{Omission: "a mount"}).take(t)
	store := func(after func(dir string) error) *evidence.Annex {
		run := evidence.Folder(t.TempDir())
		labtest.Check(t, run.SealAs(key, evidence.NewResult(run), journal.Position{}))
		annex, err := run.FillAnnex(key, examine.AnnexKind, func(dir string) error {
			labtest.Check(t, x.Store(dir))
			return after(dir)
		})
		labtest.Check(t, err)
		return annex
	}
	load := func(annex *evidence.Annex) *examine.Examination {
		loaded, err := examine.Load(annex)
		labtest.Check(t, err)
		t.Cleanup(func() { labtest.Check(t, loaded.Close()) })
		return loaded
	}
	asIs := func(string) error { return nil }

	t.Run("reads_back_the_same", func(t *testing.T) {
		loaded := load(store(asIs))
		told := func(x *examine.Examination) []any {
			return []any{x.Processes, x.Changes, x.FileOmissions, x.Hunks(&x.Changes[0]), x.Hunks(&x.Changes[1]), x.Hunks(&x.Changes[2])}
		}
		if diff := cmp.Diff(told(x), told(loaded)); diff != "" {
			t.Error(diff)
		}
	})
	t.Run("keeps_memory_and_disk_in_files_of_their_own", func(t *testing.T) {
		annex := store(asIs)
		labtest.Check(t, os.Remove(filepath.Join(annex.Dir, examine.EnvironmentFile)))
		labtest.Check(t, os.Remove(filepath.Join(annex.Dir, examine.ContentFile)))
		for name := range annex.Files {
			if data, _ := annex.Read(name); bytes.Contains(data, []byte("hidden")) || bytes.Contains(data, []byte("new")) {
				t.Errorf("%s has %s", name, data)
			}
		}
		if loaded := load(annex); !loaded.NoContent || !loaded.NoEnvironment || len(loaded.Changes) != 3 || len(loaded.Processes) != 1 {
			t.Errorf("got %+v", loaded)
		}
	})
	t.Run("names_a_changed_file", func(t *testing.T) {
		annex := store(asIs)
		path := filepath.Join(annex.Dir, examine.ContentFile)
		labtest.Check(t, os.Remove(path))
		labtest.Check(t, os.WriteFile(path, []byte("SAME\nold\nnew\nsame\n"), 0o644))
		if _, err := examine.Load(annex); err == nil || !strings.Contains(err.Error(), "content has changed") {
			t.Errorf("got %v", err)
		}
	})
	t.Run("refuses_files_that_share_content", func(t *testing.T) {
		annex := store(func(dir string) error { return os.Truncate(filepath.Join(dir, examine.ContentFile), 13) })
		if _, err := examine.Load(annex); err == nil || !strings.Contains(err.Error(), "shorter than its files") {
			t.Errorf("got %v", err)
		}
	})
}
