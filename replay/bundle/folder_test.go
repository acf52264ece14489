package bundle_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"amberlab/replay/bundle"
)

func TestAFolderTravelsAndStaysInside(t *testing.T) {
	source, content := filepath.Join(t.TempDir(), "disk"), append(make([]byte, 3<<20), bytes.Repeat([]byte("data"), 5000)...)
	if err := os.WriteFile(source, content, 0o644); err != nil {
		t.Fatal(err)
	}
	travel := func(name string, limit int64, cut int) (string, error) {
		var packed bytes.Buffer
		if err := bundle.WriteFolder(t.Context(), &packed, map[string]string{name: source}); err != nil {
			t.Fatal(err)
		}
		packed.Truncate(packed.Len() - cut)
		dir := t.TempDir()
		return filepath.Join(dir, name), bundle.UnpackFolder(t.Context(), &packed, dir, limit)
	}
	path, err := travel("a/disk", 1<<20, 0)
	if got, _ := os.ReadFile(path); err != nil || !bytes.Equal(got, content) {
		t.Errorf("got %d bytes, %v", len(got), err)
	}
	path, err = travel("../outside", 1<<20, 0)
	if _, missing := os.Stat(path); err == nil || missing == nil {
		t.Errorf("a name outside the folder gives %v", err)
	}
	if _, err := travel("disk", 10_000, 0); !errors.Is(err, bundle.ErrTooLarge) {
		t.Errorf("past the limit it gives %v", err)
	}
	if _, err := travel("disk", 1<<20, 2); err == nil {
		t.Error("one that was cut short was taken")
	}
}
