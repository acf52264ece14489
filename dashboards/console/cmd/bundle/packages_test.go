package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha512"
	"encoding/base64"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// served returns a package of one file, and a registry that has it.
func served(t *testing.T, member string) (locked, *httptest.Server) {
	var tarball bytes.Buffer
	packed := gzip.NewWriter(&tarball)
	members := tar.NewWriter(packed)
	err := members.WriteHeader(&tar.Header{Name: member, Size: 4})
	_, written := members.Write([]byte("code"))
	if err := errors.Join(err, written, members.Close(), packed.Close()); err != nil {
		t.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/@scope/thing/-/thing-1.2.3.tgz", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(tarball.Bytes()) })
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	sum := sha512.Sum512(tarball.Bytes())
	return locked{Folder: "node_modules/@scope/thing", Version: "1.2.3", Integrity: "sha512-" + base64.StdEncoding.EncodeToString(sum[:])}, server
}

func TestHostWithoutNpmDownloadsOnceFromItsRegistry(t *testing.T) {
	p, server := served(t, "package/lib/index.js")
	home, cache := t.TempDir(), t.TempDir()
	for name, value := range map[string]string{"PATH": "", "HOME": home, "npm_config_registry": "", "NPM_CONFIG_REGISTRY": ""} {
		t.Setenv(name, value)
	}
	if _, err := install(t.Context(), cache, []locked{p}, hostSource()); !errors.Is(err, errNoSource) {
		t.Fatalf("with no registry named, got %v", err)
	}
	if err := os.WriteFile(filepath.Join(home, ".npmrc"), []byte("fund=false\nregistry = "+server.URL+"/\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	for range 2 {
		root, err := install(t.Context(), cache, []locked{p}, hostSource())
		if text, _ := os.ReadFile(filepath.Join(root, p.Folder, "lib/index.js")); err != nil || string(text) != "code" {
			t.Fatalf("got %q: %v", text, err)
		}
		server.Close()
	}
}

func TestBadPackageLeavesNothing(t *testing.T) {
	for want, c := range map[string]struct {
		member string
		change func(*locked)
	}{
		"the lock file says":  {"package/index.js", func(p *locked) { p.Integrity = "sha512-other" }},
		"404":                 {"package/index.js", func(p *locked) { p.Version = "9.9.9" }},
		"outside the package": {"package/../../../../escape", func(*locked) {}},
	} {
		p, server := served(t, c.member)
		c.change(&p)
		cache := t.TempDir()
		_, err := install(t.Context(), cache, []locked{p}, registry(server.URL))
		if left, _ := os.ReadDir(cache); err == nil || !strings.Contains(err.Error(), want) || len(left) > 0 {
			t.Errorf("want an error with %q, got %v, and %v is left", want, err, left)
		}
	}
}

func TestLockPinsWhatThePageUsesAndNamesNoRegistry(t *testing.T) {
	const path = "../../package-lock.json"
	packages, err := readLock(path)
	if err != nil || len(packages) == 0 {
		t.Fatalf("got %v: %v", packages, err)
	}
	for _, p := range packages {
		if !strings.HasPrefix(p.Integrity, "sha512-") || p.name() == "typescript" {
			t.Errorf("got %+v", p)
		}
	}
	if text, _ := os.ReadFile(path); bytes.Contains(text, []byte(`"resolved"`)) {
		t.Error("the lock file names a registry")
	}
}
