//go:build linux

package image

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"amberlab/lab/home"
	"amberlab/replay/evidence"
)

func TestImagesAreFoundByName(t *testing.T) {
	h := home.Home(t.TempDir())
	r, err := recipeFor(Toolbox)
	err = errors.Join(err, os.MkdirAll(r.dir(h), 0o755), evidence.WriteJSON(filepath.Join(r.dir(h), manifestFile), Image{Format: format}))
	if err != nil {
		t.Fatal(err)
	}
	if i, err := FindNamed(h, Toolbox); err != nil || i.Name != Toolbox {
		t.Errorf("toolbox: %+v, %v", i, err)
	}
	if _, err := Find(h); !errors.Is(err, ErrNotBuilt) {
		t.Errorf("base: %v, want ErrNotBuilt", err)
	}
	if _, err := FindNamed(h, "fancy"); err == nil || !strings.Contains(err.Error(), "use base, toolbox or") {
		t.Errorf("an unknown name: %v", err)
	}
}
