//go:build !linux

package inquiry

import (
	"context"

	"amberlab/envd/wire"
	"amberlab/replay/evidence"
	"amberlab/replay/examine"
)

// ExamineCopy always fails here.
func (Lab) ExamineCopy(_ context.Context, folder evidence.Folder, at evidence.At, _ wire.Survey) (*examine.Examination, error) {
	return nil, mistakef("examining run %s %s needs Linux (do it on the lab's host, whose exports hold an examination of the freeze)", folder.ID(), at.Phrase())
}
