//go:build linux

package image

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
)

// Disks are written by mke2fs alone, so the host's kernel never mounts one.
// They need no journal, since a guest is never booted on one twice.
func makeDisk(ctx context.Context, path string, size int64, options ...string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(file.Truncate(size), file.Close()); err != nil {
		return err
	}
	args := []string{"-q", "-F", "-t", "ext4", "-T", "default", "-b", "4096", "-m", "0", "-O", "^has_journal,^resize_inode", "-E", "lazy_itable_init=1"}
	return run(exec.CommandContext(ctx, "mke2fs", append(append(args, options...), path)...))
}

// MakeScratchDisk makes the sparse disk that takes a guest's writes. If seed is
// not empty, the guest finds what is in its folder "upper" laid over the root.
func MakeScratchDisk(ctx context.Context, path string, size int64, seed string) error {
	if seed == "" {
		return makeDisk(ctx, path, size)
	}
	return makeDisk(ctx, path, size, "-d", seed)
}

func makeRootDisk(ctx context.Context, tree, path string) error {
	var size, files int64
	err := filepath.WalkDir(tree, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			size, files = size+info.Size()+4096, files+1
		}
		return err
	})
	if err != nil {
		return err
	}
	const mib = 1 << 20
	return makeDisk(ctx, path, (size+size/8+32*mib)/mib*mib, "-N", strconv.FormatInt(files+1024, 10), "-d", tree)
}
