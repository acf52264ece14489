package rootfs_test

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	it "amberlab/lab/image/imagetest"
	"amberlab/lab/image/rootfs"
)

type entries = []it.Entry

func flatten(t testing.TB, layers ...[]byte) (*rootfs.Node, error) {
	tree, dir := rootfs.Folder(), t.TempDir()
	for n, layer := range layers {
		var plain bytes.Buffer
		if err := rootfs.Sanitise(&plain, bytes.NewReader(layer), 16<<20); err != nil {
			return nil, err
		}
		path := filepath.Join(dir, fmt.Sprint(n))
		if err := os.WriteFile(path, plain.Bytes(), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := tree.Apply(t.Context(), path); err != nil {
			return nil, err
		}
	}
	return tree, nil
}

func tars(t *testing.T, layers []entries) (all [][]byte) {
	for _, layer := range layers {
		all = append(all, it.Tar(t, layer...))
	}
	return all
}

// list gives a=content, a/ and a>target. A second name of a file is a=@first.
func list(t *testing.T, tree *rootfs.Node) string {
	var words []string
	first := map[*rootfs.Node]string{}
	_ = tree.Walk(func(name string, n *rootfs.Node) error {
		switch {
		case n.IsDir():
			name += "/"
		case n.IsLink():
			name += ">" + n.Target
		case first[n] != "":
			name += "=@" + first[n]
		default:
			content, err := tree.ReadFile(name)
			if first[n], name = name, name+"="+content; err != nil {
				t.Fatal(err)
			}
		}
		words = append(words, name)
		return nil
	})
	return strings.Join(words, " ")
}

func TestFlattening(t *testing.T) {
	device := it.Entry{Header: tar.Header{Typeflag: tar.TypeChar, Name: "a"}}
	for name, c := range map[string]struct {
		layers []entries
		want   string
	}{
		"a whiteout removes a file and a tree":  {[]entries{{it.File("a", "1"), it.File("d/e/f", "2"), it.File("k", "3")}, {it.File(".wh.a", ""), it.File(".wh.d", "")}}, "k=3"},
		"a folder made again starts empty":      {[]entries{{it.File("d/old", "1")}, {it.File(".wh.d", "")}, {it.File("d/new", "2")}}, "d/ d/new=2"},
		"so does one that was a file between":   {[]entries{{it.File("d/old", "1")}, {it.File("d", "")}, {it.Dir("d")}}, "d/"},
		"an opaque folder hides what was below": {[]entries{{it.File("d/old", "1"), it.File("e", "2")}, {it.Dir("d"), it.File("d/.wh..wh..opq", ""), it.File("d/new", "3")}}, "d/ d/new=3 e=2"},
		"wherever its marker stands":            {[]entries{{it.File("d/old", "1"), it.File("d/s/old", "1")}, {it.File("d/s/new", "3"), it.File("d/.wh..wh..opq", "")}}, "d/ d/s/ d/s/new=3"},
		"a whiteout spares its own layer":       {[]entries{{it.File("a", "1")}, {it.File("a", "2"), it.File(".wh.a", "")}}, "a=2"},
		"an opaque folder over a link":          {[]entries{{it.File("real/a", "1"), it.Symlink("d", "real")}, {it.Dir("d"), it.File("d/.wh..wh..opq", "")}}, "d/ real/ real/a=1"},
		"a whiteout of nothing":                 {[]entries{{it.File("a", "1")}, {it.File("x/y/.wh.z", ""), it.File("a/.wh.b", ""), it.File(".wh...", "")}}, "a=1"},
		"hard links stay one file":              {[]entries{{it.File("a", "1"), it.Link("b", "a")}, {it.Link("c", "/a")}}, "a=1 b=@a c=@a"},
		"an overwritten one leaves the other":   {[]entries{{it.File("a", "1"), it.Link("b", "a"), it.Link("c", "a")}, {it.File("a", "2")}}, "a=2 b=1 c=@b"},
		"so does a removed one":                 {[]entries{{it.File("a", "1"), it.Link("b", "a")}, {it.File(".wh.a", "")}}, "b=1"},
		"a file replaces a link, not its end":   {[]entries{{it.File("a", "1"), it.Symlink("b", "a")}, {it.File("b", "2")}}, "a=1 b=2"},
		"a linked folder is written through":    {[]entries{{it.Dir("usr/lib"), it.Symlink("lib", "usr/lib")}, {it.File("lib/a", "1")}}, "lib>usr/lib usr/ usr/lib/ usr/lib/a=1"},
		"a link leads only into the image":      {[]entries{{it.Symlink("up", "../../.."), it.Symlink("abs", "/etc"), it.File("up/a", "1"), it.File("abs/b", "2")}}, "a=1 abs>/etc etc/ etc/b=2 up>../../.."},
		"names may be absolute":                 {[]entries{{it.Dir("./"), it.File("/a", "1"), it.File("./d/../b", "2")}}, "a=1 b=2"},
		"a device is left out":                  {[]entries{{it.File("a", "1")}, {device}}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			tree, err := flatten(t, tars(t, c.layers)...)
			if err != nil {
				t.Fatal(err)
			}
			if got := list(t, tree); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestModesAndAttributesAreKept(t *testing.T) {
	tree, err := flatten(t, tars(t, []entries{
		{it.Dir("./").With(0o700, 5, 5), it.Dir("tmp").With(0o1777, 0, 0), it.File("su", "").With(0o4755, 0, 7)},
		{it.File("tmp/a", "").Xattr("security.capability", it.BindsLowPorts, "user.note", "n", "trusted.overlay.opaque", "y", "user.overlay.redirect", "/", "security.selinux", "x")},
	})...)
	if err != nil {
		t.Fatal(err)
	}
	got := fmt.Sprintf("%v %d %v %v %d %q", tree.Mode, tree.UID, tree.Stat("tmp").Mode, tree.Stat("su").Mode, tree.Stat("su").GID, tree.Stat("tmp/a").Xattrs)
	if want := fmt.Sprintf(`drwxr-xr-x 0 dtrwxrwxrwx urwxr-xr-x 7 map["security.capability":%q "user.note":"n"]`, it.BindsLowPorts); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestHostileLayersAreRefused(t *testing.T) {
	var claimsMuch bytes.Buffer
	if err := tar.NewWriter(&claimsMuch).WriteHeader(&tar.Header{Name: "a", Size: 1 << 60}); err != nil {
		t.Fatal(err)
	}
	for want, layer := range map[string][]byte{
		`"../a": it leads out`:          it.Tar(t, it.File("../a", "")),
		`"b": it leads out`:             it.Tar(t, it.Link("b", "d/../../etc/hostname")),
		`link to "etc/hostname", which`: it.Tar(t, it.Link("b", "/etc/hostname")),
		`link to "up/etc/hostname"`:     it.Tar(t, it.Symlink("up", "/"), it.Link("b", "up/etc/hostname")),
		`link to "d", which is no file`: it.Tar(t, it.Dir("d"), it.Link("d/b", "d")),
		"too many links":                it.Tar(t, it.Symlink("a", "b"), it.Symlink("b", "a"), it.File("a/c", "")),
		"/a is not a folder":            it.Tar(t, it.File("a", ""), it.File("a/b", "")),
		"its path is too long":          it.Tar(t, it.File(strings.Repeat("d/", 300)+"a", "")),
		"path is too long":              it.Tar(t, it.File(strings.Repeat("n", 256), "")),
		"owner is out of range":         it.Tar(t, it.File("a", "").With(0o644, 1<<32-1, 0)),
		"attributes are too large":      it.Tar(t, it.File("a", "").Xattr("user.a", strings.Repeat("x", 5000))),
		"unpacks to more than":          claimsMuch.Bytes(),
		"unexpected EOF":                it.Tar(t, it.File("a", strings.Repeat("x", 2000)))[:1000],
		"read it as a tar":              bytes.Repeat([]byte("nonsense"), 100),
	} {
		if _, err := flatten(t, layer); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestLayersShareOneBoundOnMemory(t *testing.T) {
	path := filepath.Join(t.TempDir(), "layer")
	if err := os.WriteFile(path, it.Tar(t, it.Symlink("a", strings.Repeat("t", 4000))), 0o600); err != nil {
		t.Fatal(err)
	}
	room := int64(6000)
	if first, second := rootfs.Folder().ApplyWithin(t.Context(), path, &room), rootfs.Folder().ApplyWithin(t.Context(), path, &room); first != nil || second == nil {
		t.Errorf("got %v, and then %v", first, second)
	}
}

// Each pass over a folder allocates its names, so memory counts the passes where a clock would be unsteady.
func TestARepeatedWhiteoutCostsNoMoreThanAFile(t *testing.T) {
	const count = 2000
	var files entries
	for n := range count {
		files = append(files, it.File(fmt.Sprint("d/e/", n), ""))
	}
	cost := func(repeated string) uint64 {
		layer := it.Tar(t, slices.Concat(files, slices.Repeat(entries{it.File(repeated, "")}, count))...)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		if tree, err := flatten(t, layer); err != nil || len(tree.Stat("d/e").Children) != count {
			t.Fatalf("%s: files are gone, or %v", repeated, err)
		}
		runtime.ReadMemStats(&after)
		return after.TotalAlloc - before.TotalAlloc
	}
	plain := cost("d/file")
	for _, whiteout := range []string{"d/e/.wh..wh..opq", ".wh..wh..opq", "d/.wh.e"} {
		if got := cost(whiteout); got > 2*plain {
			t.Errorf("%s takes %d bytes, and a file %d", whiteout, got, plain)
		}
	}
}

func TestApplyingEndsWithItsContext(t *testing.T) {
	path := filepath.Join(t.TempDir(), "layer")
	if err := os.WriteFile(path, it.Tar(t, it.File("a", "")), 0o600); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	tree := rootfs.Folder()
	if err := tree.Apply(ctx, path); !errors.Is(err, context.Canceled) || len(tree.Children) > 0 {
		t.Errorf("got %v and %v", err, tree.Names())
	}
}

// What leaves the package is unpacked by root, so it must be harmless whatever came in.
func FuzzLayers(f *testing.F) {
	f.Add(it.Tar(f, it.Symlink("l", "/"), it.File("d/a", "1"), it.Link("b", "d/a")), it.Tar(f, it.File("l/d/.wh..wh..opq", ""), it.File("l/c", "2")))
	f.Fuzz(func(t *testing.T, lower, upper []byte) {
		tree, err := flatten(t, lower, upper)
		if err != nil {
			return
		}
		var out bytes.Buffer
		if err := rootfs.WriteChanges(&out, rootfs.Folder(), tree); err != nil {
			t.Fatal(err)
		}
		kinds := map[string]byte{".": tar.TypeDir}
		for r := tar.NewReader(&out); ; {
			h, err := r.Next()
			if err == io.EOF {
				return
			} else if err != nil {
				t.Fatal(err)
			}
			if !filepath.IsLocal(h.Name) || kinds[filepath.Dir(h.Name)] != tar.TypeDir || h.Typeflag == tar.TypeLink && kinds[h.Linkname] != tar.TypeReg {
				t.Fatalf("it wrote %+v", h)
			}
			kinds[h.Name] = h.Typeflag
		}
	})
}
