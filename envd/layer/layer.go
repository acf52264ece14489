// Package layer carries changes to a tree of files as a tar stream, in the form
// of an OCI layer: a file named .wh.NAME says that NAME is gone.
//
// A template's build uses it both ways: the host sends a guest the files that a
// step is to see, and the guest sends back what the step changed.
package layer

import (
	"archive/tar"
	"path"
	"strings"
)

const (
	// Whiteout starts the name of a file that stands for a removal.
	Whiteout = ".wh."
	// Opaque is the name of a file that says that its folder hides all that was there before.
	Opaque = Whiteout + Whiteout + ".opq"
	// XattrRecord starts the name of a PAX record that holds an extended attribute.
	XattrRecord = "SCHILY.xattr."
)

// Removal returns the entry that says that name is gone.
func Removal(name string) *tar.Header {
	return &tar.Header{Typeflag: tar.TypeReg, Name: path.Join(path.Dir(name), Whiteout+path.Base(name))}
}

// Keeps reports whether an extended attribute is one that an image may set. The
// others would speak to the guest's overlay, or to the host's security modules.
func Keeps(xattr string) bool {
	return xattr == "security.capability" || strings.HasPrefix(xattr, "user.") && xattr != "user." && !strings.HasPrefix(xattr, "user.overlay.")
}
