//go:build linux

package image

import (
	"bytes"
	"context"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/klauspost/compress/zstd"
)

// unpackKernel takes the kernel's package out of tree, and keeps its kernel and
// modules in the image.
func (i *Image) unpackKernel(ctx context.Context, tree, scratch string) error {
	deb := filepath.Join(tree, kernelPackage)
	if err := errors.Join(run(exec.CommandContext(ctx, "dpkg-deb", "--extract", deb, scratch)), os.Remove(deb)); err != nil {
		return err
	}
	found, _ := filepath.Glob(escapeGlob(scratch) + "/boot/vmlinuz-*")
	if len(found) != 1 {
		return fmt.Errorf("the kernel's package holds %d kernels", len(found))
	}
	i.KernelRelease = strings.TrimPrefix(filepath.Base(found[0]), "vmlinuz-")
	packed, err := os.ReadFile(found[0])
	if err != nil {
		return err
	}
	kernel, err := extractELF(packed)
	if err != nil {
		return fmt.Errorf("unpack %s: %w", filepath.Base(found[0]), err)
	}
	modules := filepath.Join(scratch, "lib/modules", i.KernelRelease, "kernel")
	if _, err := os.Stat(modules); err != nil {
		modules = filepath.Join(scratch, "usr/lib/modules", i.KernelRelease, "kernel")
	}
	return errors.Join(os.WriteFile(i.Kernel(), kernel, 0o444), os.Rename(modules, filepath.Join(i.Dir, modulesDir)))
}

func escapeGlob(path string) string {
	return strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`).Replace(path)
}

// extractELF returns the kernel inside a bzImage, which both VMMs boot faster
// than the bzImage. The offsets are those of the x86 boot protocol.
func extractELF(image []byte) ([]byte, error) {
	if len(image) < 0x250 || string(image[0x202:0x206]) != "HdrS" {
		return nil, errors.New("it is not a bzImage")
	}
	start := (int(image[0x1f1])+1)*512 + int(binary.LittleEndian.Uint32(image[0x248:]))
	// The payload ends with four bytes of its unpacked size.
	end := start + int(binary.LittleEndian.Uint32(image[0x24c:])) - 4
	if start > end || end > len(image) {
		return nil, errors.New("its payload lies outside it")
	}
	decoder, err := zstd.NewReader(nil)
	if err != nil {
		return nil, err
	}
	defer decoder.Close()
	kernel, err := decoder.DecodeAll(image[start:end], nil)
	if err != nil {
		return nil, err
	}
	_, err = elf.NewFile(bytes.NewReader(kernel))
	return kernel, err
}
