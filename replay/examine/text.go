package examine

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/rogpeppe/go-internal/diff"

	"amberlab/envd/wire"
)

// maxText bounds a file that is shown as text.
const maxText = 1 << 20

// Hunks returns a change to a text file as the hunks of a unified diff. For any
// other change it returns "". The text is the guest's.
func (x *Examination) Hunks(c *wire.Change) string {
	var texts [2][]byte
	for i, f := range []*wire.File{c.Before, c.After} {
		if f == nil || f.Type != wire.TypeFile {
			continue
		}
		content := x.Content(f)
		if content == nil || f.Size > maxText {
			return ""
		}
		var err error
		if texts[i], err = io.ReadAll(content); err != nil || bytes.IndexByte(texts[i], 0) >= 0 {
			return ""
		}
	}
	// This algorithm takes O(n log n) time, whatever the guest wrote.
	_, hunks, _ := strings.Cut(string(diff.Diff("a", texts[0], "b", texts[1])), "+++ b\n")
	return hunks
}

// Telling returns the workload's changes, with those first whose text is likely
// to say most: edits, and then the files nearest the root.
func (x *Examination) Telling() []*wire.Change {
	var all []*wire.Change
	for i := range x.Changes {
		if !x.Changes[i].ByLab {
			all = append(all, &x.Changes[i])
		}
	}
	order := func(c *wire.Change) int {
		if c.Planted || Verb(c) == "changed" {
			return 0
		}
		return strings.Count(c.Path, "/")
	}
	slices.SortStableFunc(all, func(a, b *wire.Change) int { return cmp.Compare(order(a), order(b)) })
	return all
}

// Clip returns the first lines of a text, and how many more it has.
func Clip(text string, lines int) (start string, more int) {
	end := 0
	for line := range strings.Lines(text) {
		if lines--; lines >= 0 {
			end += len(line)
		}
	}
	return text[:end], max(0, -lines)
}

// Describe says what a path is, or how it differs. The text may be the guest's.
func Describe(c *wire.Change) string {
	var parts []string
	switch before, after := c.Before, c.After; {
	case before == nil || after == nil:
		f := cmp.Or(after, before)
		parts = append(parts, what(f))
		if f.Type == wire.TypeFile && f.Mode&0o7111 != 0 {
			parts = append(parts, fmt.Sprintf("mode %04o", f.Mode))
		}
		if f.Attributes != "" {
			parts = append(parts, "attributes "+f.Attributes)
		}
	default:
		differ := func(name string, was, is any) {
			if was != is {
				parts = append(parts, strings.TrimSpace(fmt.Sprintf("%s %v -> %v", name, was, is)))
			}
		}
		differ("", what(before), what(after))
		if len(parts) == 0 && before.SHA256 != after.SHA256 && before.SHA256 != "" && after.SHA256 != "" {
			parts = append(parts, what(after)+", other content")
		}
		if before.Type == after.Type {
			differ("mode", fmt.Sprintf("%04o", before.Mode), fmt.Sprintf("%04o", after.Mode))
		}
		differ("owner", fmt.Sprintf("%d:%d", before.UID, before.GID), fmt.Sprintf("%d:%d", after.UID, after.GID))
		differ("attributes", cmp.Or(before.Attributes, "none"), cmp.Or(after.Attributes, "none"))
		if len(parts) == 0 {
			parts = append(parts, what(after))
		}
	}
	if c.Planted {
		parts = append(parts, "planted by the lab")
	}
	if c.InMemory {
		parts = append(parts, "in memory")
	}
	return strings.Join(parts, ", ")
}

func what(f *wire.File) string {
	switch f.Type {
	case wire.TypeFile:
		return humanize.IBytes(uint64(f.Size))
	case wire.TypeLink:
		return "link to " + f.Target
	}
	return strings.TrimSpace(f.Type + " " + f.Target)
}

// Untaken counts the files that are there and whose content was not kept.
func (x *Examination) Untaken() (count int) {
	for _, c := range x.Changes {
		if c.After != nil && c.After.Type == wire.TypeFile && x.Content(c.After) == nil {
			count++
		}
	}
	return count
}
