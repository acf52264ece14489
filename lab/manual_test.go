package lab

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"
)

var (
	repository = os.DirFS("..")

	codeBlock   = regexp.MustCompile("(?s)```.*?```")
	link        = regexp.MustCompile(`\]\(([^)#:\s]*)(?:#([^)\s]+))?\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnchor = regexp.MustCompile(`[^\w -]`)
	citedTest   = regexp.MustCompile("`((?:Test|Benchmark|Fuzz)[A-Z]\\w*)")
	definedTest = regexp.MustCompile(`(?m)^func ((?:Test|Benchmark|Fuzz)\w+)`)
)

// manual returns each page's text without its examples.
func manual(t *testing.T) map[string]string {
	top, _ := fs.Glob(repository, "*.md")
	docs, _ := fs.Glob(repository, "docs/*.md")
	pages := map[string]string{}
	for _, name := range append(top, docs...) {
		text, err := fs.ReadFile(repository, name)
		if err != nil {
			t.Fatal(err)
		}
		pages[name] = codeBlock.ReplaceAllString(string(text), "")
	}
	if len(docs) == 0 {
		t.Fatal("found no page")
	}
	return pages
}

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	pages, anchors := manual(t), map[string]bool{}
	for name, text := range pages {
		for _, h := range heading.FindAllStringSubmatch(text, -1) {
			anchors[name+"#"+strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-")] = true
		}
	}
	for name, text := range pages {
		if name != "README.md" && !strings.Contains(pages["README.md"], "]("+name) {
			t.Errorf("the README does not lead to %s", name)
		}
		for _, l := range link.FindAllStringSubmatch(text, -1) {
			target := name
			if l[1] != "" {
				target = path.Join(path.Dir(name), l[1])
			}
			if _, err := fs.Stat(repository, target); err != nil || l[2] != "" && !anchors[target+"#"+l[2]] {
				t.Errorf("%s: %s leads nowhere", name, l[0][1:])
			}
		}
	}
}

func TestTheManualCitesOnlyTestsThatExist(t *testing.T) {
	defined := map[string]bool{}
	for folder := range mayImport {
		err := fs.WalkDir(repository, folder, func(name string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Name() == "node_modules" {
				return fs.SkipDir
			} else if err != nil || !strings.HasSuffix(name, "_test.go") {
				return err
			}
			source, err := fs.ReadFile(repository, name)
			for _, found := range definedTest.FindAllSubmatch(source, -1) {
				defined[string(found[1])] = true
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	for name, text := range manual(t) {
		for _, cited := range citedTest.FindAllStringSubmatch(text, -1) {
			if !defined[cited[1]] {
				t.Errorf("%s cites %s, and there is no such test", name, cited[1])
			}
		}
	}
}
