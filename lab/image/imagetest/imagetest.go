// Package imagetest makes container images for tests, and a registry on loopback to hold them.
package imagetest

import (
	"archive/tar"
	"bytes"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"amberlab/envd/layer"
)

// Entry is one of a tar's.
type Entry struct {
	tar.Header
	Content string
}

// File returns a regular one.
func File(name, content string) Entry {
	return Entry{tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644, Size: int64(len(content))}, content}
}

// Dir returns a folder.
func Dir(name string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: 0o755}}
}

// Symlink returns a symbolic link.
func Symlink(name, target string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target, Mode: 0o777}}
}

// Link returns a hard link.
func Link(name, target string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: target}}
}

// With returns the entry with a mode and an owner.
func (e Entry) With(mode int64, uid, gid int) Entry {
	e.Mode, e.Uid, e.Gid = mode, uid, gid
	return e
}

// Xattr returns the entry with extended attributes, given as names and values in turn.
func (e Entry) Xattr(pairs ...string) Entry {
	e.PAXRecords = map[string]string{}
	for i := 0; i < len(pairs); i += 2 {
		e.PAXRecords[layer.XattrRecord+pairs[i]] = pairs[i+1]
	}
	return e
}

// BindsLowPorts is the value of security.capability that gives cap_net_bind_service.
const BindsLowPorts = "\x01\x00\x00\x02\x00\x04\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// Tar packs entries as they are.
func Tar(tb testing.TB, entries ...Entry) []byte {
	tb.Helper()
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, e := range entries {
		check(tb, w.WriteHeader(&e.Header))
		_, err := io.WriteString(w, e.Content)
		check(tb, err)
	}
	check(tb, w.Close())
	return out.Bytes()
}

// Image returns one for linux/amd64.
func Image(tb testing.TB, config v1.Config, layers ...[]Entry) v1.Image {
	tb.Helper()
	i, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: "amd64", Config: config, RootFS: v1.RootFS{Type: "layers"}})
	check(tb, err)
	for _, entries := range layers {
		packed := Tar(tb, entries...)
		l, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(packed)), nil })
		check(tb, err)
		i, err = mutate.AppendLayers(i, l)
		check(tb, err)
	}
	return i
}

// Registry serves until the test ends.
type Registry struct {
	// Host is such as 127.0.0.1:40000.
	Host string
	// Requests counts all that it has had.
	Requests atomic.Int64
}

// NewRegistry needs the loopback interface to be up.
func NewRegistry(tb testing.TB) *Registry {
	r, handler := &Registry{}, registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		r.Requests.Add(1)
		handler.ServeHTTP(w, request)
	}))
	tb.Cleanup(server.Close)
	r.Host = strings.TrimPrefix(server.URL, "http://")
	return r
}

// Push stores an image or an index as a repository and tag, and returns its whole name.
func (r *Registry) Push(tb testing.TB, as string, i remote.Taggable) string {
	tb.Helper()
	reference, err := name.ParseReference(r.Host + "/" + as)
	check(tb, err)
	check(tb, remote.Push(reference, i))
	return reference.Name()
}
