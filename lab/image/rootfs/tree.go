// Package rootfs holds an image's files as a tree in memory, with their content
// left where it is.
//
// Layers are hostile. They are applied to that tree and never to the host's
// files, so a link or a ".." can lead only to another part of the image. What
// leaves the package is a stream in which no name leads through a link.
package rootfs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
)

const (
	maxName, maxPath = 255, 4095
	maxDepth         = 256
	maxLinks         = 40
)

// Node is a file, a folder, a symbolic link or a pipe. Hard links share one. Only
// a folder may be changed once it is in a tree.
type Node struct {
	Mode     fs.FileMode
	UID, GID int
	// Time is in seconds since 1970.
	Time   int64
	Xattrs map[string]string
	// Target is a symbolic link's.
	Target string
	// Size and Open are a regular file's.
	Size int64
	Open func() (io.ReadCloser, error)
	// Children are a folder's.
	Children map[string]*Node
}

// Folder returns an empty one of root's, which may be the top of a tree.
func Folder() *Node { return &Node{Mode: fs.ModeDir | 0o755, Children: map[string]*Node{}} }

// File returns a regular file of root's.
func File(mode fs.FileMode, content string) *Node {
	return &Node{Mode: mode, Size: int64(len(content)), Open: func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(content)), nil }}
}

// IsDir reports whether the node is there, and is a folder.
func (n *Node) IsDir() bool { return n != nil && n.Mode.IsDir() }

// IsLink reports whether the node is there, and is a symbolic link.
func (n *Node) IsLink() bool { return n != nil && n.Mode&fs.ModeSymlink != 0 }

// Names returns those of a folder's children, in order.
func (n *Node) Names() []string { return slices.Sorted(maps.Keys(n.Children)) }

// Clone returns a tree with folders of its own, and the same files.
func (n *Node) Clone() *Node {
	if !n.IsDir() {
		return n
	}
	clone := *n
	clone.Children = make(map[string]*Node, len(n.Children))
	for name, child := range n.Children {
		clone.Children[name] = child.Clone()
	}
	return &clone
}

// Walk visits all that is beneath a folder, in order, by its path from there.
func (n *Node) Walk(visit func(name string, n *Node) error) error { return n.walk("", visit) }

func (n *Node) walk(prefix string, visit func(string, *Node) error) error {
	for _, name := range n.Names() {
		child := n.Children[name]
		if err := visit(prefix+name, child); err != nil {
			return err
		}
		if err := child.walk(prefix+name+"/", visit); err != nil {
			return err
		}
	}
	return nil
}

// Weigh returns the bytes and the number of all that is beneath a folder.
func (n *Node) Weigh() (size int64, entries int) {
	seen := map[*Node]bool{}
	var weigh func(*Node)
	weigh = func(folder *Node) {
		for _, child := range folder.Children {
			if entries++; !seen[child] {
				seen[child], size = true, size+child.Size
			}
			weigh(child)
		}
	}
	weigh(n)
	return size, entries
}

// resolve returns the names that lead from the top to a path, through no link. They need not exist.
func (n *Node) resolve(name string, followLast bool) ([]string, error) {
	var names []string
	nodes, links := []*Node{n}, 0
	for rest := split(name); len(rest) > 0; {
		next, here := rest[0], nodes[len(nodes)-1]
		if rest = rest[1:]; next == ".." {
			names, nodes = names[:max(len(names)-1, 0)], nodes[:max(len(nodes)-1, 1)]
			continue
		}
		var child *Node
		if here.IsDir() {
			child = here.Children[next]
		} else if here != nil {
			return nil, fmt.Errorf("/%s is not a folder", path.Join(names...))
		}
		if child.IsLink() && (followLast || len(rest) > 0) {
			if links++; links > maxLinks {
				return nil, errors.New("it leads through too many links")
			}
			if rest = append(split(child.Target), rest...); path.IsAbs(child.Target) {
				names, nodes = nil, nodes[:1]
			}
			continue
		}
		if names, nodes = append(names, next), append(nodes, child); len(next) > maxName || len(names) > maxDepth {
			return nil, errors.New("its path is too long")
		}
	}
	if len(strings.Join(names, "/")) >= maxPath {
		return nil, errors.New("its path is too long")
	}
	return names, nil
}

func split(name string) []string {
	return slices.DeleteFunc(strings.Split(name, "/"), func(part string) bool { return part == "" || part == "." })
}

func (n *Node) at(names []string) *Node {
	for _, name := range names {
		if n = n.Children[name]; n == nil {
			break
		}
	}
	return n
}

func (n *Node) find(name string, followLast bool) *Node {
	names, err := n.resolve(name, followLast)
	if err != nil {
		return nil
	}
	return n.at(names)
}

// Stat returns what a path leads to within the tree, or nil.
func (n *Node) Stat(name string) *Node { return n.find(name, true) }

// Lstat is Stat that does not follow a last link.
func (n *Node) Lstat(name string) *Node { return n.find(name, false) }

// ReadFile returns the first MiB of a file, or nothing if there is no such file.
func (n *Node) ReadFile(name string) (string, error) {
	file := n.Stat(name)
	if file == nil || file.Size == 0 {
		return "", nil
	}
	content, err := file.Open()
	if err != nil {
		return "", err
	}
	defer content.Close()
	text, err := io.ReadAll(io.LimitReader(content, 1<<20))
	return string(text), err
}

// MkdirAll returns the folder that a path leads to. Those that it makes belong to uid and gid.
func (n *Node) MkdirAll(name string, uid, gid int) (*Node, error) {
	names, err := n.resolve(name, true)
	if err != nil {
		return nil, err
	}
	return n.makeFolders(names, func(folder *Node, made bool) {
		if made {
			folder.UID, folder.GID = uid, gid
		}
	})
}

func (n *Node) makeFolders(names []string, pass func(folder *Node, made bool)) (*Node, error) {
	for i, name := range names {
		made := n.Children[name] == nil
		if made {
			n.Children[name] = Folder()
		}
		if n = n.Children[name]; !n.IsDir() {
			return nil, fmt.Errorf("/%s is not a folder", path.Join(names[:i+1]...))
		}
		pass(n, made)
	}
	return n, nil
}

// Put has node take the place of whatever is at a path. A nil node leaves nothing there.
func (n *Node) Put(name string, node *Node) error {
	names, err := n.resolve(name, false)
	switch {
	case node == nil && (err != nil || n.at(names) == nil):
		return nil
	case err != nil:
		return err
	case len(names) == 0:
		return errors.New("nothing can take the place of /")
	}
	last := len(names) - 1
	folder, err := n.makeFolders(names[:last], func(*Node, bool) {})
	if err == nil && node == nil {
		delete(folder.Children, names[last])
	} else if err == nil {
		folder.Children[names[last]] = node
	}
	return err
}
