//go:build linux

package builder

import (
	"fmt"
	"io/fs"
	"regexp"
	"strconv"
	"strings"

	"amberlab/lab/image/rootfs"
	"amberlab/scenarios"
)

const bundle = "/etc/ssl/certs/ca-certificates.crt"

// bootable returns a tree that has what envd needs, and lacks what envd writes.
// Two such trees of one image do not differ.
func bootable(image *rootfs.Node) (*rootfs.Node, error) {
	tree := image.Clone()
	// A link would have a mount land somewhere else.
	for _, name := range []string{"proc", "sys", "dev"} {
		tree.Children[name] = rootfs.Folder()
	}
	for _, name := range []string{"/etc", "/run", "/run/lock", "/var", "/var/lib"} {
		if err := solidify(tree, name); err != nil {
			return nil, err
		}
	}
	for _, name := range []string{"docker", "containerd", "containers"} {
		delete(tree.Stat("/var/lib").Children, name)
	}
	for _, name := range []string{"/tmp", "/var/tmp"} {
		if tree.Stat(name).IsDir() {
			continue
		}
		folder, err := tree.MkdirAll(name, 0, 0)
		if err != nil {
			return nil, fmt.Errorf("the image cannot have the folder %s: %w", name, err)
		}
		folder.Mode = fs.ModeDir | fs.ModeSticky | 0o777
	}
	for _, name := range []string{"hostname", "hosts", "resolv.conf", "machine-id"} {
		delete(tree.Children["etc"].Children, name)
	}
	return tree, nil
}

// solidify makes a path a folder of its own, with what any link there led to.
func solidify(tree *rootfs.Node, name string) error {
	if is := tree.Lstat(name); is.IsDir() {
		return nil
	} else if is != nil && !is.IsLink() {
		return fmt.Errorf("the image has a file at %s, which must be a folder (move it)", name)
	} else if led := tree.Stat(name); led.IsDir() && led != tree {
		return tree.Put(name, led.Clone())
	}
	return tree.Put(name, rootfs.Folder())
}

// readyForTrust lets a run add its gateway's authority to the image's, which envd does through no link.
func readyForTrust(tree *rootfs.Node) error {
	roots := tree.Stat(bundle)
	if roots == nil {
		roots = tree.Stat("/etc/pki/tls/certs/ca-bundle.crt")
	}
	for _, name := range []string{"/etc/ssl", "/etc/ssl/certs"} {
		if err := solidify(tree, name); err != nil {
			return err
		}
	}
	if roots != nil && !roots.Mode.IsRegular() {
		roots = nil
	}
	return tree.Put(bundle, roots)
}

var (
	debian   = regexp.MustCompile(`(?m)^ID="?debian"?$`)
	codename = regexp.MustCompile(`(?m)^VERSION_CODENAME="?([a-z]{1,20})"?$`)
)

// debianSuite returns "" for an image of any other system.
func debianSuite(tree *rootfs.Node) string {
	text, _ := tree.ReadFile("/etc/os-release") // what cannot be read is not Debian's
	if match := codename.FindStringSubmatch(text); match != nil && debian.MatchString(text) {
		return match[1]
	}
	return ""
}

type owner struct {
	uid, gid int
	home     string
}

// agent is that user in base, and in an image that has none.
var agent = owner{1000, 1000, "/home/agent"}

// findOwner reads USER[:GROUP] against the image's own lists, as envd will. In
// --chown, a user alone stands for the group of the same number.
func findOwner(tree *rootfs.Node, spec string, chown bool) (who owner, err error) {
	name, group, _ := strings.Cut(spec, ":")
	fields, err := lookUp(tree, "/etc/passwd", name)
	number, isNumber := parseID(name)
	switch {
	case err != nil:
		return who, err
	case name == "" || name == scenarios.UserRoot || name == "0":
		who.home = "/root"
	case len(fields) > 5:
		who.uid, _ = parseID(fields[2])
		who.gid, _ = parseID(fields[3])
		who.home = fields[5]
	case isNumber:
		who = owner{uid: number, home: "/"}
	case name == scenarios.UserAgent:
		who = agent
	default:
		return who, fmt.Errorf("there is no user %.100q in its /etc/passwd (add the user first, or give a number)", name)
	}
	if group == "" {
		if chown && isNumber {
			who.gid = number
		}
		return who, nil
	}
	if fields, err = lookUp(tree, "/etc/group", group); len(fields) > 2 {
		group = fields[2]
	}
	if who.gid, isNumber = parseID(group); !isNumber && err == nil {
		err = fmt.Errorf("there is no group %.100q in its /etc/group (add the group first, or give a number)", group)
	}
	return who, err
}

func parseID(text string) (int, bool) {
	n, err := strconv.ParseUint(text, 10, 32)
	if err != nil || n == 1<<32-1 {
		return 0, false
	}
	return int(n), true
}

// lookUp returns the fields of the line for a name or a number.
func lookUp(tree *rootfs.Node, file, name string) ([]string, error) {
	text, err := tree.ReadFile(file)
	for line := range strings.SplitSeq(text, "\n") {
		if fields := strings.Split(line, ":"); len(fields) > 2 && (fields[0] == name || fields[2] == name) {
			return fields, nil
		}
	}
	return nil, err
}
