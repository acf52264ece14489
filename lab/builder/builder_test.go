//go:build linux

package builder_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"amberlab/lab/builder"
	"amberlab/lab/home"
	"amberlab/lab/image"
	it "amberlab/lab/image/imagetest"
	"amberlab/lab/image/oci"
	"amberlab/lab/image/rootfs"
	"amberlab/lab/labtest"
	"amberlab/scenarios"
)

func TestMain(m *testing.M) { os.Exit(labtest.Main(m)) }

var check = labtest.Check

type entries = []it.Entry

// lab builds in a home of its own.
type lab struct {
	builder.Options
	t  *testing.T
	mu sync.Mutex
	// log is the last build's.
	log strings.Builder
}

func newLab(t *testing.T) *lab {
	l := &lab{t: t}
	l.Options = builder.Options{Home: labtest.Home(t), VMM: labtest.VMM(), Limits: scenarios.DefaultLimits(), Log: l}
	l.Limits.Time, l.Network.Limits = 15*time.Minute, builder.DefaultNetworkLimits()
	labtest.Loopback(t)
	return l
}

func (l *lab) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.t.Logf("%s %s", time.Now().Format("04:05.0"), bytes.TrimSpace(p))
	return l.log.Write(p)
}

func (l *lab) try(r builder.Request) (*builder.Built, error) {
	l.log.Reset()
	return builder.Build(l.t.Context(), r, l.Options)
}

func (l *lab) build(r builder.Request) *builder.Built {
	l.t.Helper()
	built, err := l.try(r)
	check(l.t, err)
	return built
}

func (l *lab) refuses(r builder.Request, want string) {
	l.t.Helper()
	_, err := l.try(r)
	if _, is := errors.AsType[builder.Mistake](err); !is || !strings.Contains(err.Error(), want) {
		l.t.Errorf("got %T %v, want a mistake with %q", err, err, want)
	}
}

func (l *lab) names(text string) {
	check(l.t, os.WriteFile(builder.NamesFile(l.Home), []byte(text), 0o644))
}

// files reads back the disk that a guest would get.
func (l *lab) files(name string) *rootfs.Node {
	l.t.Helper()
	i, err := image.FindNamed(l.Home, name)
	check(l.t, err)
	disk, err := os.Open(i.RootDisk())
	check(l.t, err)
	l.t.Cleanup(func() { disk.Close() })
	tree, err := rootfs.ReadDisk(disk)
	check(l.t, err)
	return tree
}

// has holds each path to a file's content, a folder's names, ">target" or "missing".
func has(t *testing.T, tree *rootfs.Node, want map[string]string) {
	t.Helper()
	for path, want := range want {
		got, err := tree.ReadFile(path)
		check(t, err)
		switch node := tree.Lstat(path); {
		case node == nil:
			got = "missing"
		case node.IsDir():
			got = strings.Join(node.Names(), " ")
		case node.IsLink():
			got = ">" + node.Target
		}
		same(t, path, strings.TrimSpace(got), want)
	}
}

func stat(tree *rootfs.Node, path string) string {
	if n := tree.Lstat(path); n != nil {
		return fmt.Sprintf("%v %d:%d", n.Mode, n.UID, n.GID)
	}
	return "missing"
}

func same(t *testing.T, what string, got, want any) {
	t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("%s: got %.600q, want %.600q", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func gzipped(t *testing.T, data []byte) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, err := w.Write(data)
	check(t, errors.Join(err, w.Close()))
	return out.Bytes()
}

func marked(t *testing.T, mark string) v1.Image {
	return it.Image(t, v1.Config{Env: []string{"MARK=" + mark}}, entries{it.File("gone", ""), it.File("mark", mark)}, entries{it.File(".wh.gone", "")})
}

func forPlatforms(t *testing.T) v1.ImageIndex {
	on := func(arch string) mutate.IndexAddendum {
		return mutate.IndexAddendum{Add: marked(t, arch), Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch}}}
	}
	return mutate.AppendManifests(empty.Index, on("arm64"), on("amd64"))
}

func local(text string) builder.Request {
	source, _ := oci.Local(text)
	return builder.Request{Local: &source}
}

func TestImagesComeFromEverySource(t *testing.T) {
	l, dir := newLab(t), t.TempDir()
	t.Chdir(dir)
	one, two := name.MustParseReference("app:one"), name.MustParseReference("app:two")
	check(t, tarball.WriteToFile("saved.tar", one, marked(t, "saved")))
	check(t, tarball.MultiRefWriteToFile("both.tar", map[name.Reference]v1.Image{one: marked(t, "one"), two: marked(t, "two")}))
	saved, err := os.ReadFile("both.tar")
	check(t, errors.Join(err, os.WriteFile("both.tar.gz", gzipped(t, saved), 0o644)))
	folder, err := layout.Write("layout", empty.Index)
	check(t, err)
	tag := func(tag string) layout.Option {
		return layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": tag})
	}
	check(t, errors.Join(folder.AppendImage(marked(t, "laid"), tag("a")), folder.AppendIndex(forPlatforms(t), tag("b")), exec.Command("tar", "-cf", "layout.tar", "-C", "layout", ".").Run()))
	registry := it.NewRegistry(t)

	for _, c := range []struct {
		builder.Request
		mark string
	}{
		{builder.Request{Image: registry.Push(t, "app:1", marked(t, "pushed"))}, "pushed"},
		{builder.Request{Image: registry.Push(t, "app:multi", forPlatforms(t))}, "amd64"},
		{local("saved.tar"), "saved"}, {local("docker-archive:both.tar.gz:app:two"), "two"},
		{local("oci:layout:a"), "laid"}, {local("oci-archive:layout.tar:b"), "amd64"},
	} {
		built := l.build(c.Request)
		has(t, l.files(built.Name), map[string]string{"mark": c.mark, "gone": "missing"})
		same(t, "the config", fmt.Sprint(built.Config.User, built.Config.Workdir, built.Config.Env[1:]), "root/[MARK="+c.mark+"]")
	}
	l.refuses(local("layout"), "choose one with oci:PATH:TAG")
	l.refuses(local("both.tar"), "choose among several")
	l.refuses(local("./layout/index.json"), "give a file from `docker save`")
	l.refuses(builder.Request{Image: registry.Host + "/absent"}, "images.yaml")
	l.refuses(builder.Request{Image: "Not An Image"}, "is not an image's name")
}

func TestATagIsLookedUpOnceUnlessRefreshed(t *testing.T) {
	l := newLab(t)
	registry := it.NewRegistry(t)
	request := builder.Request{Name: "app", Image: registry.Push(t, "app:1", marked(t, "old"))}
	first := l.build(request)
	registry.Push(t, "app:1", marked(t, "new"))
	before := registry.Requests.Load()
	same(t, "the same build", l.build(request).Created, first.Created)
	same(t, "requests", registry.Requests.Load(), before)
	request.Refresh = true
	l.build(request)
	has(t, l.files("app"), map[string]string{"mark": "new"})

	size, err := builder.Prune(t.Context(), l.Home)
	if check(t, err); size == 0 {
		t.Error("nothing was pruned")
	}
	has(t, l.files("app"), map[string]string{"mark": "new"})
	check(t, builder.Remove(t.Context(), l.Home, "app", false, func(string) {}))
	left, _ := filepath.Glob(image.CustomDir(l.Home) + "/*/*")
	same(t, "what is left", left, "[]")
}

func TestTheOperatorMapsNamesAndGrantsRegistries(t *testing.T) {
	l := newLab(t)
	mirror, listed, other := it.NewRegistry(t), it.NewRegistry(t), it.NewRegistry(t)
	mirror.Push(t, "hub/team/tool:2", marked(t, "mirrored"))
	check(t, tarball.WriteToFile(filepath.Join(string(l.Home), "saved.tar"), name.MustParseReference("a:b"), marked(t, "saved")))
	l.build(builder.Request{Name: "own", Image: other.Push(t, "a:b", marked(t, "own"))})
	l.names(fmt.Sprintf("registries: [%q]\nimages:\n  images.test/*: %s/hub/*\n  images.test/team/app:*: {template: own}\n  images.test/team/tool:1: {path: saved.tar}\n", listed.Host, mirror.Host))
	l.Owner = "researcher"
	for from, mark := range map[string]string{
		"images.test/team/tool:2": "mirrored", "images.test/team/tool:1": "saved", "images.test/team/app": "own", "own": "own",
		listed.Push(t, "a:b", marked(t, "listed")): "listed",
	} {
		has(t, l.files(l.build(builder.Request{Image: from}).Name), map[string]string{"mark": mark})
	}
	// What the operator has pulled is in the cache, and is still not granted.
	before := other.Requests.Load()
	for _, r := range []builder.Request{{Image: other.Host + "/a:b"}, {Dockerfile: &builder.Dockerfile{Name: "D", Text: "FROM scratch\nCOPY --from=" + other.Host + "/a:b /mark /"}}} {
		if _, err := l.try(r); err == nil || !errors.As(err, new(builder.Refusal)) {
			t.Errorf("got %v, want a refusal", err)
		}
	}
	same(t, "requests", other.Requests.Load(), before)
	l.refuses(builder.Request{Image: "images.test/../private/x"}, "is not an image's name")
	l.names("images:\n  a*b*: c\n")
	l.refuses(builder.Request{Image: "own"}, "images.yaml:2:")
}

func TestHostileImagesTouchNothing(t *testing.T) {
	l, outside := newLab(t), t.TempDir()
	registry := it.NewRegistry(t)
	check(t, os.WriteFile(outside+"/kept", []byte("host"), 0o644))
	built := l.build(builder.Request{Image: registry.Push(t, "links:1", it.Image(t, v1.Config{},
		entries{it.Symlink("out", outside), it.Symlink("etc", outside), it.Symlink("proc", outside), it.Symlink("var/lib/docker", "/dev"), it.Symlink("one", outside+"/kept")},
		entries{it.File("out/new", "guest"), it.File("out/.wh.kept", ""), it.File("one", "guest"), it.File("out/.wh..wh..opq", "")},
	))})
	has(t, l.files(built.Name), map[string]string{outside: "new", "etc/new": "guest", "proc": "", "var/lib": "", "one": "guest"})
	left, _ := filepath.Glob(outside + "/*")
	kept, _ := os.ReadFile(outside + "/kept")
	same(t, "the host's folder", fmt.Sprint(len(left), string(kept)), "1host")

	// A layer that passed for another would be cached for everyone.
	honest := marked(t, "honest")
	check(t, tarball.WriteToFile(outside+"/honest.tar", name.MustParseReference("a:b"), honest))
	check(t, tarball.WriteToFile(outside+"/forged.tar", name.MustParseReference("a:b"), marked(t, "forged")))
	swap := `cd "$0" && mkdir h f && tar -xf honest.tar -C h && tar -xf forged.tar -C f && cp h/sha256:* f/sha256:* && tar -cf forged.tar -C f $(ls f)`
	check(t, exec.Command("sh", "-c", swap, outside).Run())
	l.refuses(local(outside+"/forged.tar"), "its content is not that of sha256:")
	has(t, l.files(l.build(local(outside+"/honest.tar")).Name), map[string]string{"mark": "honest"})

	layers, err := honest.Layers()
	check(t, err)
	decoy := it.NewRegistry(t)
	foreign, err := mutate.Append(it.Image(t, v1.Config{}), mutate.Addendum{Layer: layers[0], URLs: []string{"http://" + decoy.Host + "/layer"}})
	check(t, err)
	l.refuses(builder.Request{Image: registry.Push(t, "foreign:1", foreign)}, "fetched from another address")
	same(t, "the decoy's requests", decoy.Requests.Load(), 0)

	arm, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: "arm64"})
	check(t, err)
	l.refuses(builder.Request{Image: registry.Push(t, "arm:1", arm)}, "it is for linux/arm64")
	l.refuses(builder.Request{Image: registry.Push(t, "user:1", it.Image(t, v1.Config{User: "nobody"}))}, `there is no user "nobody"`)
	l.names("max_size: 1MiB")
	l.refuses(builder.Request{Image: registry.Push(t, "bomb:1", it.Image(t, v1.Config{}, entries{it.File("a", strings.Repeat("\x00", 4<<20))}))}, "unpacks to more than")
	noWork(t, l.Home)
}

func noWork(t *testing.T, h home.Home) {
	left, _ := filepath.Glob(string(h) + "/work/build-*")
	same(t, "work folders", left, "[]")
}

func TestADiskReadsBackAsItWasWritten(t *testing.T) {
	l := newLab(t)
	random := make([]byte, 3<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(random)
	// Holes give a file more extents than its inode has room for.
	holed := strings.Repeat("data"+strings.Repeat("\x00", 3*4096), 40)
	layer := entries{
		it.File("x/random", string(random)), it.File("x/holed", holed), it.Link("x/again", "x/holed"), it.File("x/empty", "").With(0o6750, 70000, 80000),
		it.Symlink("x/short", "a"), it.Symlink("x/long", strings.Repeat("long/", 40)), it.Dir("x/sticky").With(0o1777, 1, 2).Xattr("user.a", "b"),
		it.File("x/ping", "p").Xattr("security.capability", it.BindsLowPorts, "user.large", strings.Repeat("v", 1000)), it.File("x/\xff odd\n", "o"),
	}
	for n := range 600 {
		layer = append(layer, it.File(fmt.Sprint("x/many/", strings.Repeat("n", 40), n), fmt.Sprint(n)))
	}
	var plain bytes.Buffer
	path, want := filepath.Join(t.TempDir(), "layer"), rootfs.Folder()
	check(t, rootfs.Sanitise(&plain, bytes.NewReader(it.Tar(t, layer...)), 1<<30))
	check(t, errors.Join(os.WriteFile(path, plain.Bytes(), 0o600), want.Apply(t.Context(), path)))

	got := l.files(l.build(builder.Request{Image: it.NewRegistry(t).Push(t, "a:b", it.Image(t, v1.Config{}, layer))}).Name)
	digest := func(tree *rootfs.Node) string {
		digest, err := rootfs.Digest(tree.Stat("x"))
		check(t, err)
		return digest
	}
	same(t, "the digest", digest(got), digest(want))
}
