//go:build linux

package image

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cavaliergopher/cpio"
	"github.com/ulikunitz/xz"
)

// withModules makes an image of modules, each given with those that it depends on.
func withModules(t *testing.T, depends map[string]string) *Image {
	i := &Image{Dir: t.TempDir()}
	dir := filepath.Join(i.Dir, modulesDir, "drivers")
	must(t, os.MkdirAll(dir, 0o755))
	for name, list := range depends {
		var packed bytes.Buffer
		w, err := xz.WriterConfig{DictCap: 4096}.NewWriter(&packed)
		must(t, err)
		_, err = w.Write(object(".modinfo", "license=GPL\x00depends="+list+"\x00"))
		must(t, errors.Join(err, w.Close()))
		must(t, os.WriteFile(filepath.Join(dir, name+".ko.xz"), packed.Bytes(), 0o644))
	}
	return i
}

func TestInitrdHoldsEachModuleOnceAfterThoseItNeeds(t *testing.T) {
	i := withModules(t, map[string]string{"net": "ring,fail-over", "fail_over": "ring", "ring": "", "virtio-rng": "ring", "unused": ""})
	path := filepath.Join(t.TempDir(), "initrd")
	must(t, i.WriteInitrd(path, []byte("envd"), []string{"net", "virtio_rng", "ring"}))
	file, err := os.Open(path)
	must(t, err)
	defer file.Close()
	var names []string
	for archive := cpio.NewReader(file); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		must(t, err)
		names = append(names, header.Name)
	}
	want := []string{"init", "modules", "modules/001-ring.ko", "modules/002-fail_over.ko", "modules/003-net.ko", "modules/004-virtio_rng.ko"}
	if !slices.Equal(names, want) {
		t.Errorf("got  %q\nwant %q", names, want)
	}
}

func TestInitrdNamesAMissingModule(t *testing.T) {
	path := filepath.Join(t.TempDir(), "initrd")
	err := withModules(t, map[string]string{"net": "ring"}).WriteInitrd(path, nil, []string{"net"})
	if _, statErr := os.Stat(path); err == nil || !strings.Contains(err.Error(), "no module ring") || statErr == nil {
		t.Errorf("got %v, and the file gives %v", err, statErr)
	}
}
