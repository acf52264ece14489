package bundle

import (
	"archive/tar"
	"bytes"
	"crypto/ed25519"
	"encoding/binary"
	"encoding/pem"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/crypto/ssh"

	"amberlab/vmm/sparse"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

const diskSize = 8<<30 + 5

func sample(t *testing.T, recipients ...age.Recipient) (bundle []byte, disk string) {
	dir := t.TempDir()
	journal, disk := filepath.Join(dir, "journal"), filepath.Join(dir, "disk")
	file, err := os.Create(disk)
	must(t, err)
	for _, at := range []int64{100, 3 * sparse.PageSize, 1<<20 - 1, 5 << 30, diskSize - 4} {
		_, err := file.WriteAt([]byte("data"), at)
		must(t, err)
	}
	must(t, errors.Join(file.Close(), os.WriteFile(journal, []byte("events"), 0o600)))
	var out bytes.Buffer
	must(t, Write(t.Context(), &out, Source{ID: "id", Run: map[string]string{"a/b/journal": journal}, Template: map[string]string{"disk": disk}}, recipients))
	return out.Bytes(), disk
}

func unpack(t *testing.T, bundle []byte, o Options) (*Contents, error) {
	o.Limit = 1 << 20
	return Unpack(t.Context(), bytes.NewReader(bundle), t.TempDir(), o)
}

func TestABundleKeepsFilesAndHoles(t *testing.T) {
	bundle, disk := sample(t)
	c, err := unpack(t, bundle, Options{})
	must(t, err)
	text, err1 := os.ReadFile(c.Run.Path("a/b/journal"))
	want, err2 := sparse.Hash(disk)
	got, err3 := sparse.Hash(filepath.Join(c.Template, "disk"))
	if err := errors.Join(err1, err2, err3); err != nil || string(text) != "events" || got != want || c.Run.ID() != "id" {
		t.Errorf("got %q, %+v, %v", text, c, err)
	}
	if c, err := unpack(t, bundle, Options{RunOnly: true}); err != nil || !c.HasTemplate || c.Template != "" {
		t.Errorf("got %+v, %v", c, err)
	}
}

func TestOnlyARecipientOpensAnEncryptedBundle(t *testing.T) {
	native, err1 := age.GenerateX25519Identity()
	stranger, err2 := age.GenerateX25519Identity()
	public, private, err3 := ed25519.GenerateKey(nil)
	sshPublic, err4 := ssh.NewPublicKey(public)
	sshPrivate, err5 := ssh.MarshalPrivateKey(private, "")
	recipients, err6 := ParseRecipients("# two\n" + native.Recipient().String() + "\n" + string(ssh.MarshalAuthorizedKey(sshPublic)))
	must(t, errors.Join(err1, err2, err3, err4, err5, err6))
	bundle, _ := sample(t, recipients...)
	for key, want := range map[string]error{native.String(): nil, string(pem.EncodeToMemory(sshPrivate)): nil, stranger.String(): ErrEncrypted} {
		path := filepath.Join(t.TempDir(), "key")
		must(t, os.WriteFile(path, []byte(key), 0o600))
		identities, err := ReadIdentities(path)
		must(t, err)
		if _, err := unpack(t, bundle, Options{Identities: identities}); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
	if _, err := unpack(t, bundle, Options{}); !errors.Is(err, ErrEncrypted) {
		t.Errorf("got %v", err)
	}
	_, asRecipient := ParseRecipients(native.String())
	_, asPath := ReadIdentities(native.String())
	for _, err := range []error{asRecipient, asPath} {
		if err == nil || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("a private key in the wrong place gave %v", err)
		}
	}
}

func TestEveryCutOfABundleIsRefused(t *testing.T) {
	bundle, _ := sample(t)
	for _, size := range []int{0, 3, len(bundle) / 2, len(bundle) - 1} {
		if _, err := unpack(t, bundle[:size], Options{}); err == nil {
			t.Errorf("the first %d of %d bytes were taken", size, len(bundle))
		}
	}
}

type member struct {
	tar.Header
	content string
}

func plain(name, content string) member {
	return member{tar.Header{Name: name, Typeflag: tar.TypeReg, Mode: 0o7777}, content}
}

func archive(t testing.TB, members ...member) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, m := range members {
		m.Size = int64(len(m.content))
		must(t, w.WriteHeader(&m.Header))
		_, err := w.Write([]byte(m.content))
		must(t, err)
	}
	must(t, w.Close())
	return out.Bytes()
}

func extents(data string, numbers ...int64) member {
	head, _ := binary.Append(nil, binary.BigEndian, numbers)
	return plain("template/disk.extents", string(head)+data)
}

var (
	goodHeader = plain(headerName, `{"format":1,"run":"id"}`)
	goodFile   = plain("run/file", "text")
	hostile    = map[string]struct {
		member
		want string
	}{
		"parent":       {plain("run/../../escaped", "x"), "no path inside"},
		"absolute":     {plain("/escaped", "x"), "no path inside"},
		"program":      {plain("vmms/hash/qemu-system-x86_64", "x"), "no part of a bundle"},
		"twice":        {goodFile, "file exists"},
		"under a file": {plain("run/file/inner", "x"), "file exists"},
		"two headers":  {goodHeader, "no part of a bundle"},
		"symlink":      {member{Header: tar.Header{Name: "run/link", Typeflag: tar.TypeSymlink, Linkname: ".."}}, "only plain files"},
		"hard link":    {member{Header: tar.Header{Name: "run/link", Typeflag: tar.TypeLink, Linkname: "run/file"}}, "only plain files"},
		"device":       {member{Header: tar.Header{Name: "run/device", Typeflag: tar.TypeChar}}, "only plain files"},
		"pipe":         {member{Header: tar.Header{Name: "run/pipe", Typeflag: tar.TypeFifo}}, "only plain files"},
		"zeros":        {plain("run/zeros", strings.Repeat("\x00", 1<<20)), "past the limit"},
		"folders":      {plain("run/"+strings.Repeat("a/", 300)+"a", ""), "past the limit"},
		"huge disk":    {extents("", 1<<60), "extents"},
		"part of page": {extents("x", 1<<20, 0, 1), "extents"},
		"past the end": {extents("xx", 1, 0, 2), "extents"},
		"cut extent":   {extents("", 1, 0, 1), "extents"},
		"template":     {extents("", 0), "template is not as"},
	}
)

// expectConfined checks that top holds only dir, and dir only harmless files within the limit.
func expectConfined(t *testing.T, top, dir string, limit int64) {
	var total int64
	must(t, filepath.Walk(top, func(path string, info fs.FileInfo, err error) error {
		if err != nil || path == top {
			return err
		}
		if !strings.HasPrefix(path+"/", dir+"/") || !info.IsDir() && info.Mode() != 0o444 {
			t.Errorf("%s was made, with mode %s", path, info.Mode())
		}
		if !info.IsDir() && !strings.HasPrefix(path, filepath.Join(dir, templateDir)) {
			total += info.Size()
		}
		return nil
	}))
	if total > limit {
		t.Errorf("%d bytes were written", total)
	}
}

func nested(t *testing.T) (top, dir string) {
	top = t.TempDir()
	dir = filepath.Join(top, "into")
	must(t, os.Mkdir(dir, 0o700))
	return top, dir
}

func TestHostileBundlesAreRefused(t *testing.T) {
	compressor, err := zstd.NewWriter(nil)
	must(t, err)
	refuse := func(name string, archive []byte, want string) {
		top, dir := nested(t)
		_, err := Unpack(t.Context(), bytes.NewReader(compressor.EncodeAll(archive, nil)), dir, Options{Limit: 1 << 20})
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", name, err, want)
		}
		expectConfined(t, top, dir, 1<<20)
	}
	refuse("sound", archive(t, goodHeader, goodFile), "")
	for name, c := range hostile {
		refuse(name, archive(t, goodHeader, goodFile, c.member), c.want)
	}
	refuse("id", archive(t, plain(headerName, `{"format":1,"run":"../escaped"}`), goodFile), "run's id")
	refuse("newer", archive(t, plain(headerName, `{"format":2,"run":[]}`), goodFile), "upgrade")
	refuse("trailer", append(archive(t, goodHeader, goodFile), "more"...), "follows the end")
	refuse("long trailer", append(archive(t, goodHeader, goodFile), make([]byte, 1<<20)...), "past the limit")
}

// The archive is fuzzed uncompressed, where a mutation means something.
func FuzzUnpack(f *testing.F) {
	f.Add(archive(f, plain(headerName, `{"format":1,"run":"id","template":true}`), goodFile, extents("x", 1, 0, 1)))
	for _, c := range hostile {
		if len(c.content) < 100 {
			f.Add(archive(f, goodHeader, goodFile, c.member))
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		top, dir := nested(t)
		if c, err := unpackTar(bytes.NewReader(data), dir, Options{Limit: 64 << 10}); err == nil && filepath.Dir(string(c.Run)) != filepath.Join(dir, "runs") {
			t.Errorf("the run is at %s", c.Run)
		}
		expectConfined(t, top, dir, 64<<10)
	})
}
