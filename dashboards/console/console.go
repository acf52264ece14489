// Package console serves the web console that `make` built from src.
//
// Its files are the same for everyone and hold no data, so they need no key.
// The page gets all that it shows from the lab's API, on the same origin, and
// treats every string in it as hostile.
package console

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"net/http"
	"path"
	"regexp"
	"strings"
	"sync"
	"time"
)

// The folder is embedded, not the bundle, so that a fresh clone can be vetted.
//
//go:embed dist
var built embed.FS

// policy lets the page run only its own files and talk only to its own origin.
// With no Trusted Types policy allowed, no string can ever be parsed as HTML.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; font-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// views matches the paths that the page's own router handles.
var views = regexp.MustCompile(`^/((runs|findings|triage|sql)(/.*)?)?$`)

// mediaTypes is used in place of the host's table, which may lack or change these.
var mediaTypes = map[string]string{
	".html":  "text/html; charset=utf-8",
	".js":    "text/javascript; charset=utf-8",
	".css":   "text/css; charset=utf-8",
	".txt":   "text/plain; charset=utf-8",
	".svg":   "image/svg+xml",
	".woff2": "font/woff2",
}

// Handler serves the console at the root of a site.
func Handler() http.Handler { return &site{files: built, root: "dist/app"} }

type site struct {
	files fs.FS
	root  string
	// loaded maps a name to its asset.
	loaded sync.Map
}

type asset struct {
	content []byte
	etag    string
}

func (s *site) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h := w.Header()
	h.Set("Content-Security-Policy", policy)
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Referrer-Policy", "no-referrer")
	h.Set("Cross-Origin-Opener-Policy", "same-origin")
	h.Set("Cross-Origin-Resource-Policy", "same-origin")
	name, isAsset := strings.CutPrefix(r.URL.Path, "/assets/")
	isView := views.MatchString(r.URL.Path)
	if isView {
		name = "index.html"
	}
	if !isView && !isAsset || !fs.ValidPath(name) {
		http.NotFound(w, r)
		return
	}
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		h.Set("Allow", "GET, HEAD")
		http.Error(w, "the console's pages can only be read", http.StatusMethodNotAllowed)
		return
	}
	a, err := s.load(name)
	switch {
	case err != nil && isView:
		http.Error(w, "this amberlab was built without its console (install npm, and build it with `make`)", http.StatusNotImplemented)
	case err != nil:
		http.NotFound(w, r)
	default:
		h.Set("Content-Type", mediaTypes[path.Ext(name)])
		h.Set("Cache-Control", "no-cache")
		h.Set("ETag", a.etag)
		http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(a.content))
	}
}

func (s *site) load(name string) (asset, error) {
	if a, ok := s.loaded.Load(name); ok {
		return a.(asset), nil
	}
	content, err := fs.ReadFile(s.files, path.Join(s.root, name))
	if err != nil {
		return asset{}, err
	}
	a := asset{content, fmt.Sprintf(`"%.12x"`, sha256.Sum256(content))}
	s.loaded.Store(name, a)
	return a, nil
}
