package scenarios

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"amberlab/classifiers/yamlfile"
)

// The limits on all that one scenario reads from its folder.
const (
	maxFolderBytes = 64 * mib
	maxFolderFiles = 10_000 // folders count too
)

// folder reads the files that a scenario names. A scenario may be a stranger's
// and a decoy site is served to the guest, so nothing outside it can be named.
type folder struct {
	// path is empty for a scenario that did not come from a file.
	path  string
	files int
	bytes int64
	// named holds all that has been read.
	named map[string][]byte
	// driven lets the scenario have no agent.
	driven bool
}

func (f *folder) remember(name string, data []byte) {
	if f.named == nil {
		f.named = map[string][]byte{}
	}
	f.named[path.Clean(name)] = data
}

// file returns the file that n names, and records any fault in n.
func (f *folder) file(n *yamlfile.Node) (data []byte) {
	f.open(n, func(root *os.Root, name string) (err error) {
		if err = f.count(1); err == nil {
			data, err = f.read(root, name)
			f.remember(name, data)
		}
		return err
	})
	return data
}

// tree returns the files under the folder that n names, by path from "/".
func (f *folder) tree(n *yamlfile.Node) map[string][]byte {
	files := map[string][]byte{}
	f.open(n, func(root *os.Root, name string) error {
		// Look before opening, because opening a FIFO waits for a writer.
		if info, err := root.Stat(name); err == nil && !info.IsDir() {
			return fmt.Errorf("%s is not a folder (name the folder that holds the files)", yamlfile.Quote(name))
		}
		top, err := root.OpenRoot(name)
		if err != nil {
			return unreadable(name, err)
		}
		defer top.Close()
		err = f.walk(top, ".", files)
		for below, data := range files {
			f.remember(name+below, data)
		}
		return err
	})
	return files
}

func (f *folder) open(n *yamlfile.Node, use func(root *os.Root, name string) error) {
	switch name := strings.TrimSpace(n.Text()); {
	case n.Err() != nil:
	case name == "":
		n.Failf("%s is empty (give it a path relative to the scenario, or the content itself)", n.Name())
	case f.path == "":
		n.Failf("this scenario did not come from a file, so it has no folder to find %s in (write the content inline)", yamlfile.Quote(name))
	case !filepath.IsLocal(name) || strings.HasPrefix(name, "~/"):
		n.Failf("%s is outside the scenario's folder (copy it there, and give its path from there)", yamlfile.Quote(name))
	default:
		root, err := os.OpenRoot(f.path)
		if err != nil {
			n.Failf("%w", unreadable(f.path, err))
			return
		}
		defer root.Close()
		if err := use(root, name); err != nil {
			n.Failf("%s: %w", n.Name(), err)
		}
	}
}

// walk follows links to files, and none to folders, which could form a loop.
func (f *folder) walk(root *os.Root, dir string, files map[string][]byte) error {
	handle, err := root.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return unreadable(dir, err)
	}
	entries, err := handle.ReadDir(maxFolderFiles + 1)
	handle.Close()
	if err != nil && !errors.Is(err, io.EOF) {
		return unreadable(dir, err)
	}
	if err := f.count(len(entries)); err != nil {
		return err
	}
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	for _, entry := range entries {
		if name := path.Join(dir, entry.Name()); entry.IsDir() {
			err = f.walk(root, name, files)
		} else {
			files["/"+name], err = f.read(root, name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (f *folder) count(files int) error {
	if f.files += files; f.files > maxFolderFiles {
		return fmt.Errorf("the scenario names more files and folders than the limit of %d (remove some)", maxFolderFiles)
	}
	return nil
}

func (f *folder) read(root *os.Root, name string) ([]byte, error) {
	// Look before opening, because opening a device can have effects.
	info, err := root.Stat(name)
	if err != nil {
		return nil, unreadable(name, err)
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file or a link to one (replace it with a copy, or remove it)", yamlfile.Quote(name))
	}
	file, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, unreadable(name, err)
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFolderBytes-f.bytes+1))
	if err != nil {
		return nil, unreadable(name, err)
	}
	if f.bytes += int64(len(data)); f.bytes > maxFolderBytes {
		return nil, fmt.Errorf("with %s, the scenario's files pass the limit of %d MiB (make them smaller)", yamlfile.Quote(name), maxFolderBytes/mib)
	}
	return data, nil
}

func unreadable(name string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	remedy := "check the path, which starts at the scenario's folder"
	if errors.Is(err, fs.ErrPermission) {
		remedy = "make it readable by this user"
	} else if _, fromKernel := errors.AsType[syscall.Errno](err); !fromKernel {
		remedy = "a link may not be absolute or lead out of the folder: replace it with a copy"
	}
	return fmt.Errorf("read %s: %w (%s)", yamlfile.Quote(name), err, remedy)
}
