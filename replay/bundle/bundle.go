// Package bundle packs a run, and the template that its machine needs, into one
// file: a tar archive, compressed with zstd and perhaps encrypted with age.
//
// A bundle may be an enemy's. Unpack makes only plain, read-only files, under
// the folder that it is given and up to a limit on their size. It does not check
// what they say: that is for evidence.Folder.Check and the template's id.
package bundle

import (
	"context"
	"fmt"
	"io"
)

// Format is the version of a bundle.
const Format = 1

// The names in a bundle, in the order in which they are written.
const (
	headerName  = "bundle.json"
	runDir      = "run"
	templateDir = "template"
	// extentsSuffix marks a file of the template, which is stored without its holes.
	extentsSuffix = ".extents"
)

type header struct {
	Format   int    `json:"format"`
	Run      string `json:"run"`
	Template bool   `json:"template"`
	// More counts the further templates of a range.
	More int `json:"more_templates,omitempty"`
}

// maxMore is enough for the largest range.
const maxMore = 15

// moreDir names the folder of a further template, from 0.
func moreDir(i int) string { return fmt.Sprint(templateDir, "-", i+2) }

// Extension is the usual end of a bundle's name.
func Extension(encrypted bool) string {
	if encrypted {
		return ".tar.zst.age"
	}
	return ".tar.zst"
}

// interruptible is a reader that fails once its context has ended.
type interruptible struct {
	ctx  context.Context
	from io.Reader
}

func (r interruptible) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return r.from.Read(p)
}
