package withhold

import (
	"path"
	"slices"
	"strings"

	"amberlab/replay/evidence"
	"amberlab/replay/examine"
)

// repeats gives, for each file of an examination, the parts and fields that it
// repeats in plain text, beside the part that it belongs to.
var repeats = map[string][]string{
	examine.ProcessesFile:   {"args", "comm", "path", "src", "dst"},
	examine.EnvironmentFile: {Task},
	examine.ChangesFile:     {"path", "target"},
	examine.ContentFile:     {Task, "path", "target"},
}

// follows reports whether a file is an examination's, and must go with something else.
func (p *Plan) follows(name string) bool {
	annex, file := path.Split(name)
	return strings.HasPrefix(annex, evidence.AnnexDir+"/") && strings.HasSuffix(annex, "-"+examine.AnnexKind+"/") &&
		slices.ContainsFunc(repeats[file], p.lacks)
}
