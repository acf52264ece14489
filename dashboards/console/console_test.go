package console

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/fstest"
)

func get(h http.Handler, method, path string, header ...string) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest(method, path, nil), httptest.NewRecorder()
	for i := 0; i < len(header); i += 2 {
		r.Header.Set(header[i], header[i+1])
	}
	h.ServeHTTP(w, r)
	return w
}

func TestSite(t *testing.T) {
	s := &site{root: "app", files: fstest.MapFS{
		"app/index.html": {Data: []byte("page")},
		"app/main.js":    {Data: []byte("script")},
		"outside.txt":    {Data: []byte("outside")},
	}}
	for _, c := range []struct {
		method, path string
		status       int
		body         string
	}{
		{"GET", "/", 200, "page"},
		{"GET", "/runs/20260101-000000-0000000/timeline?event=3", 200, "page"},
		{"GET", "/sql", 200, "page"},
		{"GET", "/assets/main.js", 200, "script"},
		{"GET", "/assets/other.js", 404, ""},
		{"GET", "/assets/", 404, ""},
		{"GET", "/assets/.", 404, ""},
		{"GET", "/assets/../outside.txt", 404, ""},
		{"GET", "/sqlite", 404, ""},
		{"POST", "/", 405, ""},
	} {
		w := get(s, c.method, c.path)
		if w.Code != c.status || c.body != "" && w.Body.String() != c.body || w.Header().Get("Content-Security-Policy") != policy {
			t.Errorf("%s %s gave %d %q with %v", c.method, c.path, w.Code, w.Body, w.Header())
		}
	}
	etag := get(s, "GET", "/").Header().Get("ETag")
	if same, other := get(s, "GET", "/sql", "If-None-Match", etag), get(s, "GET", "/assets/main.js", "If-None-Match", etag); same.Code != 304 || other.Code != 200 {
		t.Errorf("with the page's ETag, the page gave %d and the script %d", same.Code, other.Code)
	}
}

func TestBuildWithoutTheBundleNamesTheRemedy(t *testing.T) {
	w := get(&site{root: "app", files: fstest.MapFS{}}, "GET", "/")
	if w.Code != http.StatusNotImplemented || !strings.Contains(w.Body.String(), "`make`") {
		t.Errorf("got %d %q", w.Code, w.Body)
	}
}
