package layer_test

import (
	"archive/tar"
	"bytes"
	"errors"
	"os"
	"os/exec"
	"testing"

	"amberlab/envd/layer"
)

func sh(t *testing.T, dir, script string) string {
	t.Helper()
	command := exec.Command("sh", "-ec", script)
	command.Dir = dir
	out, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v: %s", script, err, out)
	}
	return string(out)
}

func TestChangesKeepACopyAlike(t *testing.T) {
	const listing = `find . -mindepth 1 ! -path './skipped*' -printf '%p %y %m %l\n' -type f -printf '%n\n' -exec cat {} ';' | sort`
	from, to := t.TempDir(), t.TempDir()
	var index layer.Index
	for _, script := range []string{
		"mkdir -p d/e x y skipped; echo 1 >d/e/f; echo x >x/f; echo y >y/f; echo 2 >a; ln -s a l; mkfifo p; touch skipped/s",
		"ln a b; chmod 4750 a; rm l; ln -s /elsewhere l",
		"mv x z; mv y x; mv z y",
		"touch -r a t; echo 3 >a; touch -r t a; rm t",
		"rm -r d; echo 4 >d; rm a; mkdir a; mv b a",
	} {
		// A file system's clock moves in ticks.
		sh(t, from, "sleep 0.02; "+script)
		var changes bytes.Buffer
		var err error
		index, err = layer.Changes(from, []string{"skipped"}, index, &changes)
		if err := errors.Join(err, layer.Extract(to, &changes)); err != nil {
			t.Fatal(err)
		}
		if got, want := sh(t, to, "test ! -e skipped; "+listing), sh(t, from, listing); got != want {
			t.Fatalf("after %s: got\n%s\nwant\n%s", script, got, want)
		}
	}
	var none bytes.Buffer
	if _, err := layer.Changes(from, []string{"skipped"}, index, &none); err != nil || none.Len() != 1024 {
		t.Errorf("no change gave %d bytes, and %v", none.Len(), err)
	}
}

// The lab writes no such stream, so this is the second line of defence.
func TestExtractStaysInItsFolder(t *testing.T) {
	outside := t.TempDir()
	sh(t, outside, "touch kept; mkdir in")
	for _, h := range []tar.Header{{Name: "../new"}, {Name: "out/new"}, {Name: "out/.wh.kept"}, {Name: ".wh..."}, {Name: "new", Typeflag: tar.TypeLink, Linkname: "out/kept"}} {
		var stream bytes.Buffer
		w := tar.NewWriter(&stream)
		link := tar.Header{Name: "out", Typeflag: tar.TypeSymlink, Linkname: outside, Uid: os.Getuid(), Gid: os.Getgid()}
		h.Uid, h.Gid = link.Uid, link.Gid
		if err := errors.Join(w.WriteHeader(&link), w.WriteHeader(&h), w.Close()); err != nil {
			t.Fatal(err)
		}
		if err := layer.Extract(outside+"/in", &stream); err == nil {
			t.Errorf("%s was taken", h.Name)
		}
	}
	if got := sh(t, outside, "ls; ls in"); got != "in\nkept\nout\n" {
		t.Errorf("the folders hold %q", got)
	}
}
