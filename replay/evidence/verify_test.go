package evidence

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

func signedRun(t *testing.T, key *Key) Folder {
	t.Helper()
	f := Folder(t.TempDir())
	put(t, f.Path(ConsoleFile), "console")
	result, end := record(t, f, started, stepped, finished)
	must(t, f.SealAs(key, result, end))
	for range 3 {
		_, err := f.AddAnnex(key, "note", map[string][]byte{"text": []byte("a note")})
		must(t, err)
	}
	return f
}

func faultsOf(t *testing.T, f Folder, keys ...PublicKey) string {
	t.Helper()
	report, err := f.Check(keys...)
	must(t, err)
	var all []string
	for _, fault := range report.Faults {
		fault.Detail = ""
		all = append(all, fault.String())
	}
	if report.Intact != (all == nil) {
		t.Errorf("intact is %v, with %q", report.Intact, all)
	}
	return strings.Join(all, ", ")
}

func TestForgeriesFailWhereTheKeyIsRequired(t *testing.T) {
	key, forger := newKey(t), newKey(t)
	reseal := func(t *testing.T, f Folder, with *Key) {
		result, err := f.Result()
		m, _ := f.Manifest()
		put(t, f.Path(ConsoleFile), "forged")
		must(t, errors.Join(err, os.RemoveAll(f.Path(AnnexDir)), os.Remove(f.Path(ManifestFile)), f.SealAs(with, result, m.Journal)))
	}
	withhold := func(t *testing.T, f Folder, with *Key) {
		must(t, errors.Join(os.Remove(f.Path(ConsoleFile)), f.SignWithholding(with, &Withholding{Removed: []string{ConsoleFile}}, f)))
	}
	note := func(f Folder, number string) string { return f.Path(AnnexDir, number+"-note") }
	const same = "the same"
	for name, c := range map[string]struct {
		forge             func(*testing.T, Folder)
		required, without string
	}{
		"nothing":           {func(*testing.T, Folder) {}, "", ""},
		"signature removed": {func(t *testing.T, f Folder) { must(t, os.Remove(f.Path(SignatureFile))) }, "manifest.sig is missing", same},
		"manifest removed":  {func(t *testing.T, f Folder) { must(t, os.Remove(f.Path(ManifestFile))) }, "manifest.json is missing", same},
		"hash mended": {func(t *testing.T, f Folder) {
			put(t, f.Path(ConsoleFile), "forged")
			put(t, f.Path(ManifestFile), strings.Replace(get(t, f.Path(ManifestFile)), hashOf([]byte("console")), hashOf([]byte("forged")), 1))
		}, "manifest.json was changed", same},
		"sealed again unsigned":  {func(t *testing.T, f Folder) { reseal(t, f, nil) }, "manifest.json is untrusted", ""},
		"sealed again by forger": {func(t *testing.T, f Folder) { reseal(t, f, forger) }, "manifest.json is untrusted", ""},
		"withheld by the lab":    {func(t *testing.T, f Folder) { withhold(t, f, key) }, "", ""},
		"withheld by forger":     {func(t *testing.T, f Folder) { withhold(t, f, forger) }, "console.log is missing, withheld.json was added", same},
		"withheld unsigned":      {func(t *testing.T, f Folder) { withhold(t, f, nil) }, "console.log is missing, withheld.json was added", same},
		"withholding of another run": {func(t *testing.T, f Folder) {
			must(t, errors.Join(os.Remove(f.Path(ConsoleFile)), signedRun(t, key).SignWithholding(key, &Withholding{Removed: []string{ConsoleFile}}, f)))
		}, "console.log is missing, withheld.json was added", same},
		"annex by forger": {func(t *testing.T, f Folder) {
			_, err := f.AddAnnex(forger, "note", nil)
			must(t, err)
		}, "annexes/0004-note/annex.json is untrusted", ""},
		"annex removed": {func(t *testing.T, f Folder) { must(t, os.RemoveAll(note(f, "0002"))) }, "annexes/0002-* is missing", same},
		"annexes swapped": {func(t *testing.T, f Folder) {
			must(t, errors.Join(os.Rename(note(f, "0002"), note(f, "x")), os.Rename(note(f, "0003"), note(f, "0002")), os.Rename(note(f, "x"), note(f, "0003"))))
		}, "annexes/0002-note was reordered, annexes/0003-note was reordered", same},
		"annex of another run": {func(t *testing.T, f Folder) {
			must(t, errors.Join(os.RemoveAll(note(f, "0003")), os.Rename(note(signedRun(t, key), "0003"), note(f, "0003"))))
		}, "annexes/0003-note was added", same},
		"file in an annex":    {func(t *testing.T, f Folder) { put(t, note(f, "0001")+"/more", "") }, "annexes/0001-note/more was added", same},
		"file among annexes":  {func(t *testing.T, f Folder) { put(t, f.Path(AnnexDir, ".hidden"), "") }, "annexes/.hidden was added", same},
		"lone withheld's sig": {func(t *testing.T, f Folder) { put(t, f.Path(WithheldSignatureFile), "") }, "withheld.sig was added", same},
		"event changed": {func(t *testing.T, f Folder) {
			put(t, f.Path(JournalFile), strings.Replace(get(t, f.Path(JournalFile)), "true", "tree", 1))
		}, "event 2 of journal.jsonl was changed", same},
	} {
		t.Run(name, func(t *testing.T) {
			f := signedRun(t, key)
			c.forge(t, f)
			if c.without == same {
				c.without = c.required
			}
			if required, without := faultsOf(t, f, key.Public()), faultsOf(t, f); required != c.required || without != c.without {
				t.Errorf("with the key: got %q, want %q\nwithout: got %q, want %q", required, c.required, without, c.without)
			}
		})
	}
}

func TestAddedEmptyFoldersAreNamed(t *testing.T) {
	f, key := Folder(t.TempDir()), newKey(t)
	mkdir := func(names ...string) {
		for _, name := range names {
			must(t, os.MkdirAll(f.Path(name), 0o755))
		}
	}
	expect := func(want string) {
		t.Helper()
		if got := faultsOf(t, f); got != want {
			t.Errorf("got  %q\nwant %q", got, want)
		}
	}
	// What a failed write leaves is no fault, before the seal or after it.
	mkdir(RulesDir, "files/half/made", "files/half/too", "checkpoints/000001")
	put(t, f.Path("files/site/page"), "page")
	result, end := record(t, f, started, finished)
	must(t, f.SealAs(key, result, end))
	mkdir(AnnexDir, HandoverDir)
	expect("")
	must(t, os.Remove(f.Path("files/site/page")))
	expect("files/site/page is missing")
	must(t, f.SignWithholding(key, &Withholding{Removed: []string{"files/site/page"}}, f))
	expect("")
	_, err := f.AddAnnex(key, "note", nil)
	must(t, err)
	mkdir("a/message", "annexes/0001-note/more", "checkpoints/000002", "files/sit", SnapshotDir)
	expect("a/message/ was added, annexes/0001-note/more/ was added, checkpoints/000002/ was added, files/sit/ was added, snapshot/ was added")
}

func TestProcessesAtOnceShareOneKeyAndLoseNoAnnex(t *testing.T) {
	dir := t.TempDir()
	f := sealedRun(t)
	var all sync.WaitGroup
	for range 8 {
		all.Go(func() {
			key, err := LoadKey(filepath.Join(dir, "key"), filepath.Join(dir, "pub"))
			if err == nil {
				_, err = f.AddAnnex(key, "note", nil)
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	public, err1 := ReadPublicKey(filepath.Join(dir, "pub"))
	info, err2 := os.Stat(filepath.Join(dir, "key"))
	annexes, err3 := f.Annexes("note")
	must(t, errors.Join(err1, err2, err3))
	// The run itself is unsigned.
	if got := faultsOf(t, f, public); got != "manifest.json is untrusted" || len(annexes) != 8 || info.Mode() != 0o600 {
		t.Errorf("got %q, %d annexes and mode %s", got, len(annexes), info.Mode())
	}
}
