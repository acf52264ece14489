package store_test

import (
	"errors"
	"strings"
	"testing"

	"amberlab/lab/campaign/store"
	"amberlab/lab/home"
)

func TestURLs(t *testing.T) {
	t.Setenv("AWS_ENDPOINT_URL_S3", "http://s3.test:9000/")
	for text, want := range map[string]string{
		"s3://lab": "http://s3.test:9000/lab", "https://s3.test/lab/a/b/": "https://s3.test/lab/a/b",
		"lab": "", "https://s3.test": "", "ftp://s3.test/lab": "", "s3://": "", "https://key:hunter2@s3.test/lab": "", "https://s3.test/lab?key=hunter2": "",
	} {
		c, err := store.Parse(text)
		if want == "" && (err == nil || strings.Contains(err.Error(), "hunter2")) || want != "" && (err != nil || c.URL != want) {
			t.Errorf("%q gives %q, %v", text, c.URL, err)
		}
	}
}

func TestTheVariableOverridesTheHome(t *testing.T) {
	h := home.Home(t.TempDir())
	if err := (store.Config{Format: 1, URL: "https://s3.test/kept"}).Save(h); err != nil {
		t.Fatal(err)
	}
	for variable, want := range map[string]string{"": "https://s3.test/kept", "https://s3.test/other": "https://s3.test/other"} {
		t.Setenv(store.Variable, variable)
		if b, err := store.Of(h); err != nil || b.URL != want {
			t.Errorf("with %q: %v, %v", variable, b, err)
		}
	}
	t.Setenv(store.Variable, "")
	forgot := store.Forget(h)
	if _, err := store.Of(h); forgot != nil || !errors.Is(err, store.ErrNone) {
		t.Error(forgot, err)
	}
}
