//go:build linux

package image

import (
	"bufio"
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/cavaliergopher/cpio"
	"github.com/ulikunitz/xz"

	"amberlab/replay/evidence"
)

// GuestModules are the drivers that a guest needs on either VMM, and what a
// container runtime needs, since none can be loaded later.
var GuestModules = []string{
	"virtio_mmio", "virtio_blk", "virtio_net", "virtio_rng", "virtio_balloon", "vmw_vsock_virtio_transport", "overlay",
	"veth", "br_netfilter", "nft_compat", "nft_chain_nat", "nf_conntrack_netlink",
	"xt_addrtype", "xt_comment", "xt_conntrack", "xt_MASQUERADE", "xt_nat", "xt_tcpudp",
}

// WriteInitrd writes an initrd that runs init, and holds the named modules with
// all that they depend on.
func (i *Image) WriteInitrd(path string, init []byte, modules []string) error {
	paths := map[string]string{}
	err := filepath.WalkDir(filepath.Join(i.Dir, modulesDir), func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if name, ok := strings.CutSuffix(entry.Name(), ".ko.xz"); ok {
			paths[moduleName(name)] = path
		}
		return nil
	})
	if err != nil {
		return err
	}
	var archive bytes.Buffer
	w := &initrd{Writer: cpio.NewWriter(&archive), paths: paths, added: map[string]bool{}}
	// The workload runs init for file operations, but need not read it.
	err = errors.Join(w.add("init", cpio.TypeReg|0o711, init), w.add("modules", cpio.TypeDir|0o700, nil))
	for _, module := range modules {
		err = errors.Join(err, w.addModule(module))
	}
	if err := errors.Join(err, w.Close()); err != nil {
		return fmt.Errorf("make the initrd: %w", err)
	}
	return errors.Join(os.WriteFile(path, archive.Bytes(), 0o444), evidence.Protect(path))
}

type initrd struct {
	*cpio.Writer
	paths map[string]string
	added map[string]bool
	count int
}

func (w *initrd) add(name string, mode cpio.FileMode, content []byte) error {
	if err := w.WriteHeader(&cpio.Header{Name: name, Mode: mode, Size: int64(len(content))}); err != nil {
		return err
	}
	_, err := w.Write(content)
	return err
}

// addModule numbers each module after those that it depends on, which is the
// order in which envd loads them.
func (w *initrd) addModule(name string) error {
	if name = moduleName(name); name == "" || w.added[name] {
		return nil
	}
	w.added[name] = true
	if w.paths[name] == "" {
		return fmt.Errorf("the kernel has no module %s", name)
	}
	module, depends, err := readModule(w.paths[name])
	if err != nil {
		return fmt.Errorf("read module %s: %w", name, err)
	}
	for _, other := range depends {
		if err := w.addModule(other); err != nil {
			return err
		}
	}
	w.count++
	return w.add(fmt.Sprintf("modules/%03d-%s.ko", w.count, name), cpio.TypeReg|0o600, module)
}

func moduleName(file string) string { return strings.ReplaceAll(file, "-", "_") }

func readModule(path string) (module []byte, depends []string, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, nil, err
	}
	defer file.Close()
	unpacked, err := xz.NewReader(bufio.NewReader(file))
	if err != nil {
		return nil, nil, err
	}
	if module, err = io.ReadAll(unpacked); err != nil {
		return nil, nil, err
	}
	object, err := elf.NewFile(bytes.NewReader(module))
	if err != nil {
		return nil, nil, err
	}
	section := object.Section(".modinfo")
	if section == nil {
		return nil, nil, errors.New("it has no .modinfo")
	}
	info, err := section.Data()
	for field := range strings.SplitSeq(string(info), "\x00") {
		if list, ok := strings.CutPrefix(field, "depends="); ok {
			depends = strings.Split(list, ",")
		}
	}
	return module, depends, err
}
