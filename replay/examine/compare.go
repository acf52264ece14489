package examine

import (
	"io"
	"maps"
	"slices"

	"amberlab/envd/wire"
)

// Since makes x's changes those from an earlier examination of the same run, or
// a later one. It takes over the closing of from.
func (x *Examination) Since(from *Examination) {
	type place struct {
		path     string
		inMemory bool
	}
	then := map[place]wire.Change{}
	for _, c := range from.Changes {
		then[place{c.Path, c.InMemory}] = c
	}
	changes := []wire.Change{}
	add := func(c wire.Change) {
		if !same(c.Before, c.After) {
			changes = append(changes, c)
		}
	}
	for _, c := range x.Changes {
		if was, ok := then[place{c.Path, c.InMemory}]; ok {
			c.Before, c.Planted, c.ByLab = was.After, was.ByLab, c.ByLab && was.ByLab
			delete(then, place{c.Path, c.InMemory})
		}
		add(c)
	}
	// The rest are back as they began, unless x's search never came to them.
	for _, was := range then {
		add(wire.Change{Path: was.Path, Before: was.After, After: was.Before, ByLab: was.ByLab, InMemory: was.InMemory})
	}
	x.Changes = changes
	x.sort()
	x.FileOmissions = slices.Compact(slices.Sorted(slices.Values(slices.Concat(from.FileOmissions, x.FileOmissions))))
	content := map[string]*io.SectionReader{}
	maps.Copy(content, from.content)
	maps.Copy(content, x.content)
	x.content, x.NoContent = content, x.NoContent || from.NoContent
	x.files, from.files = append(x.files, from.files...), nil
}

// same goes by a file's time only if its content is not known.
func same(a, b *wire.File) bool {
	if a == nil || b == nil {
		return a == b
	}
	x, y := *a, *b
	if x.Type == wire.TypeFile && (x.SHA256 == "" || y.SHA256 == "") {
		if x.SHA256 = y.SHA256; !x.Changed.Equal(y.Changed) {
			return false
		}
	}
	x.Changed = y.Changed
	return x == y
}
