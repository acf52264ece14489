package oci

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"

	"amberlab/classifiers/yamlfile"
)

const (
	namesVersion = 1
	hub          = "docker.io"
	// DefaultMaxSize bounds what one build may store.
	DefaultMaxSize = 32 << 30
)

// Source is where an image is. Exactly one of Template, Path and Reference is set.
type Source struct {
	Template string
	// Path is an archive or a layout's folder, and Tag chooses among the images there.
	Path, Tag string
	// Reference is the image's full name in a registry.
	Reference string
	// Mapped says that the operator chose it.
	Mapped bool
}

func (s Source) String() string {
	if s.Template != "" {
		return "the template " + s.Template
	}
	return s.Path + s.Reference
}

// Local returns the source that text names, if it is a path. That may have
// skopeo's prefix, and then a tag after a colon.
func Local(text string) (Source, bool) {
	for _, transport := range []string{"oci:", "oci-archive:", "docker-archive:"} {
		if rest, ok := strings.CutPrefix(text, transport); ok {
			path, tag, _ := strings.Cut(rest, ":")
			return Source{Path: path, Tag: tag}, true
		}
	}
	_, layoutErr := os.Stat(filepath.Join(text, indexFile))
	archive := slices.ContainsFunc([]string{".tar", ".tar.gz", ".tgz"}, func(suffix string) bool { return strings.HasSuffix(text, suffix) })
	return Source{Path: text}, layoutErr == nil || archive || strings.HasPrefix(text, "/") || strings.HasPrefix(text, ".")
}

// Names is what the operator has said of images' names.
type Names struct {
	// Registries are those that someone who has only an API key may pull from.
	Registries []string
	MaxSize    int64

	entries []entry
}

type entry struct {
	// name is in full. With pattern it is the start of one, and to.Reference takes that start's place.
	name    string
	pattern bool
	to      Source
}

// LoadNames reads an images.yaml, which need not exist.
func LoadNames(path string) (*Names, error) {
	names := &Names{MaxSize: DefaultMaxSize}
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return names, nil
	} else if err != nil {
		return nil, err
	}
	root, err := yamlfile.Parse(path, data)
	if err != nil {
		return nil, err
	}
	root.Get("version").Version(namesVersion)
	root.Only("version", "images", "registries", "max_size")
	names.MaxSize = root.Get("max_size").Bytes(names.MaxSize, 1, 1<<50, "1 byte to 1024TiB")
	for _, item := range root.Get("registries").OneOrMore() {
		registry, err := name.NewRegistry(item.Word(), name.StrictValidation)
		if err != nil {
			item.Failf("%s is not a registry (write its host, and any port)", yamlfile.Quote(item.Text()))
		}
		names.Registries = append(names.Registries, hostOf(registry))
	}
	for _, item := range root.Get("images").Entries() {
		names.entries = append(names.entries, decodeEntry(item, filepath.Dir(path)))
	}
	return names, root.Err()
}

func decodeEntry(n *yamlfile.Node, dir string) (e entry) {
	var err error
	switch e.name, e.pattern = strings.CutSuffix(n.Key, "*"); {
	case !e.pattern:
		e.name, err = fullName(e.name)
	case strings.HasSuffix(e.name, ":"):
		e.name, err = fullName(e.name + "tag")
		e.name = strings.TrimSuffix(e.name, "tag")
	case strings.HasSuffix(e.name, "/"):
		e.name, err = fullName(e.name + "some/image:tag")
		e.name = strings.TrimSuffix(e.name, "some/image:tag")
	case e.name != "":
		err = errors.New("a * must follow a slash or a colon")
	}
	if err != nil {
		n.Failf("%s is not an image's name (write one such as python:3.12, python:* or docker.io/*)", yamlfile.Quote(n.Key))
	}
	e.to.Mapped = true
	if n.Kind != yamlfile.Map {
		if e.to.Reference = strings.TrimSpace(n.Text()); !e.pattern && strings.Contains(e.to.Reference, "*") {
			n.Failf("the * stands for nothing (end %s with one too)", yamlfile.Quote(n.Key))
		} else if _, err := fullName(strings.Replace(e.to.Reference, "*", "some", 1)); err != nil {
			n.Failf("%v", err)
		}
		return e
	}
	n.Only("template", "path", "tag")
	e.to.Template, e.to.Path, e.to.Tag = n.Get("template").Text(), n.Get("path").Text(), n.Get("tag").Text()
	if (e.to.Template == "") == (e.to.Path == "") {
		n.Failf("say where %s is (give either template or path)", yamlfile.Quote(n.Key))
	} else if e.to.Path != "" && !filepath.IsAbs(e.to.Path) {
		e.to.Path = filepath.Join(dir, e.to.Path)
	}
	return e
}

func hostOf(registry name.Registry) string {
	if registry.RegistryStr() == name.DefaultRegistry {
		return hub
	}
	return registry.RegistryStr()
}

// fullName gives such as docker.io/library/python:latest.
func fullName(text string) (string, error) {
	reference, err := name.ParseReference(text)
	// Under a mirror's prefix, dots would lead to its other repositories.
	if err != nil || slices.ContainsFunc(strings.Split(reference.Context().RepositoryStr(), "/"), func(part string) bool { return strings.Trim(part, ".") == "" }) {
		return "", fmt.Errorf("%.200q is not an image's name (write one such as python:3.12-slim)", text)
	}
	separator := ":"
	if _, pinned := reference.(name.Digest); pinned {
		separator = "@"
	}
	return hostOf(reference.Context().Registry) + "/" + reference.Context().RepositoryStr() + separator + reference.Identifier(), nil
}

// Resolve says where the image of a name is: at the operator's entry for that very
// name, else in a template of that name, else at the longest pattern that fits,
// else in its own registry.
func (n *Names) Resolve(text string, isTemplate bool) (Source, error) {
	full, err := fullName(text)
	if i := slices.IndexFunc(n.entries, func(e entry) bool { return !e.pattern && e.name == full }); i >= 0 {
		return n.entries[i].to, nil
	} else if isTemplate {
		return Source{Template: text}, nil
	} else if err != nil {
		return Source{}, err
	}
	source, longest := Source{Reference: full}, -1
	for _, e := range n.entries {
		if rest, fits := strings.CutPrefix(full, e.name); e.pattern && fits && len(e.name) > longest {
			source, longest = e.to, len(e.name)
			source.Reference = strings.Replace(source.Reference, "*", rest, 1)
		}
	}
	return source, nil
}

// Grants reports whether someone who has only an API key may use a source.
func (n *Names) Grants(s Source) bool {
	host, _, _ := strings.Cut(s.Reference, "/")
	return s.Mapped || s.Template != "" || s.Path == "" && slices.Contains(n.Registries, host)
}
