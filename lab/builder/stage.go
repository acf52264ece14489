//go:build linux

package builder

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"amberlab/lab/image"
	"amberlab/lab/image/oci"
	"amberlab/lab/image/rootfs"
	"amberlab/scenarios"
	"amberlab/vmm/sparse"
)

const (
	defaultPath = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	// maxConfig is half of what the kernel passes to a program.
	maxConfig = 1 << 20
	// maxVariable is the kernel's limit on one.
	maxVariable = 128 << 10
)

// stage is an image as far as it has been built.
type stage struct {
	tree *rootfs.Node
	// key stands for all that has gone into tree.
	key string
	// config has only what has been stated: no default user or folder.
	config      image.Config
	fromBuiltin bool
	// origin is the template that it descends from, or nil.
	origin *origin
	// args are the ARG variables in force, as KEY=value.
	args []string
}

// origin is a root disk that a machine can boot as it is.
type origin struct {
	disk *os.File
	tree *rootfs.Node
	key  string
}

// child returns a stage that goes on from s.
func (s *stage) child() *stage {
	next := *s
	next.tree, next.args = s.tree.Clone(), nil
	return &next
}

// variables are those that an instruction sees.
func (s *stage) variables() []string {
	env := s.args
	for _, variable := range s.config.Env {
		env = image.SetVariable(env, variable)
	}
	return env
}

func (s *stage) dir() string { return cmp.Or(s.config.Workdir, "/") }

// absolute keeps a last slash.
func (s *stage) absolute(name string) string {
	whole := path.Join(s.dir(), name)
	if path.IsAbs(name) {
		whole = path.Clean(name)
	}
	if strings.HasSuffix(name, "/") || path.Base(name) == "." {
		return strings.TrimSuffix(whole, "/") + "/"
	}
	return whole
}

// finalConfig fills in the user and the folder, and makes sure of both.
func (s *stage) finalConfig() (image.Config, error) {
	config := s.config
	if s.fromBuiltin {
		config.User, config.Workdir = cmp.Or(config.User, scenarios.UserAgent), cmp.Or(config.Workdir, scenarios.Workspace)
	}
	config.User, config.Workdir = cmp.Or(config.User, scenarios.UserRoot), cmp.Or(config.Workdir, "/")
	who, err := findOwner(s.tree, config.User, false)
	if err != nil {
		return config, mistakef("the image's USER: %w", err)
	}
	config.Home, config.Debian = who.home, debianSuite(s.tree)
	all := slices.Concat(config.Env, config.Entrypoint, config.Cmd, config.Ports, config.Shell, []string{config.User, config.Workdir})
	if text := strings.Join(all, ""); len(text) > maxConfig || strings.Contains(text, "\x00") || slices.ContainsFunc(all, func(one string) bool { return len(one) >= maxVariable }) {
		return config, mistakef("the image's ENV or commands are too long for a program to be given, or hold a NUL (shorten them)")
	}
	return config, nil
}

// from begins a stage with the image of a name.
func (b *build) from(name string) (*stage, error) {
	if name == "scratch" {
		return &stage{tree: rootfs.Folder(), key: keyOf("scratch"), config: image.Config{Env: []string{defaultPath}}}, nil
	} else if image.IsBuiltin(name) {
		return b.fromTemplate(name)
	}
	if explicit, ok := strings.CutPrefix(name, "template:"); ok {
		return b.fromTemplate(explicit)
	}
	// Otherwise one key's template named ubuntu would be everyone's ubuntu.
	own, err := image.FindCustom(b.Home, name)
	source, err := b.names.Resolve(name, err == nil && (own.Owner == "" || own.Owner == b.Owner || strings.HasPrefix(name, drawnPrefix)))
	switch {
	case err != nil:
		return nil, Mistake{err}
	case b.Owner != "" && !b.names.Grants(source):
		return nil, Refusal{fmt.Errorf("this lab does not pull %s (use a template's name, or ask an operator to list its registry or map its name in images.yaml)", source)}
	case source.Mapped || source.Template != "":
		b.logf("  %s is %s", name, source)
	}
	if source.Template != "" {
		return b.fromTemplate(source.Template)
	}
	return b.pull(source)
}

func (b *build) fromTemplate(name string) (*stage, error) {
	i, err := image.FindNamed(b.Home, name)
	switch {
	case errors.Is(err, image.ErrNotBuilt):
		return nil, mistakef("the template %s has not been built (run `%s`)", name, image.BuildCommand(name))
	case errors.Is(err, image.ErrUnknown):
		return nil, Mistake{err}
	case err != nil:
		return nil, err
	}
	// A link of its own outlasts the template.
	own := path.Join(b.work.Dir, fmt.Sprint("origin-", len(b.disks)))
	if err := sparse.Link(own, i.RootDisk()); err != nil {
		return nil, err
	}
	disk, err := os.Open(own)
	if err != nil {
		return nil, err
	}
	b.disks = append(b.disks, disk)
	tree, err := rootfs.ReadDisk(disk)
	if err != nil {
		return nil, err
	}
	s := &stage{tree: tree.Clone(), key: keyOf("disk", i.RootHash), config: image.Config{Env: []string{defaultPath}}, fromBuiltin: true}
	s.origin = &origin{disk, tree, s.key}
	if c := i.Custom; c != nil {
		s.config, s.fromBuiltin = c.Config, c.FromBuiltin
		s.config.User, s.config.Workdir, s.config.Service = c.StatedUser, c.StatedWorkdir, image.Service{}
	}
	// A run would make it so. That leaves the key as it is, and so the disk too if nothing else changes.
	if s.fromBuiltin && s.tree.Lstat(scenarios.Workspace) == nil {
		_, err = s.tree.MkdirAll(scenarios.Workspace, agent.uid, agent.gid)
	}
	return s, err
}

// pulled is all that a build needs of an image whose layers are in the cache.
type pulled struct {
	Config v1.Config `json:"config"`
	Layers []string  `json:"layers"`
}

func (b *build) pull(from oci.Source) (*stage, error) {
	var p pulled
	key := keyOf("pull", from.Reference)
	missing := func(hash string) bool {
		_, err := os.Stat(b.cache.layer(hash))
		return err != nil
	}
	// As with Docker, a tag is looked up only once. A file is read each time.
	if from.Path != "" || b.refresh || !b.cache.recall(key, &p) || slices.ContainsFunc(p.Layers, missing) {
		var err error
		if p, err = b.fetch(from); err != nil {
			return nil, mistakef("read the image %s: %w", from, err)
		}
		if from.Path == "" {
			if err := b.cache.note(key, p); err != nil {
				return nil, err
			}
		}
	}
	if len(p.Config.OnBuild) > 0 {
		b.logf("  warning: its ONBUILD instructions are not run")
	}
	s := &stage{tree: rootfs.Folder(), key: keyOf("layers", p.Layers), config: configOf(p.Config)}
	for n, hash := range p.Layers {
		if err := s.tree.ApplyWithin(b.ctx, b.cache.layer(hash), &b.memory); err != nil {
			return nil, mistakef("read the image %s: layer %d: %w", from, n+1, err)
		}
	}
	for _, volume := range slices.Sorted(maps.Keys(p.Config.Volumes)) {
		_ = s.mkdir(volume, owner{}) // a volume may stand for a file
	}
	if s.config.Workdir != "" {
		s.config.Workdir = path.Join("/", s.config.Workdir)
		if err := s.mkdir(s.config.Workdir, owner{}); err != nil {
			return nil, mistakef("make the WORKDIR of %s: %w", from, err)
		}
	}
	return s, nil
}

func (s *stage) mkdir(name string, who owner) error {
	if s.tree.Stat(name).IsDir() {
		return nil
	}
	s.key = keyOf(s.key, "mkdir", name, who.uid, who.gid)
	_, err := s.tree.MkdirAll(name, who.uid, who.gid)
	return err
}

func (b *build) fetch(from oci.Source) (p pulled, err error) {
	limit, err := b.cache.limit()
	if err != nil {
		return p, err
	}
	i, err := oci.Open(b.ctx, from, b.work.Dir, limit)
	if err != nil {
		return p, err
	}
	p.Config = i.Config.Config
	for n, id := range i.Config.RootFS.DiffIDs {
		key := keyOf("layer", id.String())
		hash := b.cache.find(key)
		if hash == "" {
			b.logf("  Reading layer %d of %d", n+1, len(i.Config.RootFS.DiffIDs))
			var d draft
			err := i.ReadLayer(n, func(content io.Reader) (err error) {
				d, err = b.cache.receive(untilDone{b.ctx, content})
				return err
			})
			if err == nil {
				err = b.cache.keep(key, d)
			}
			if hash = d.hash; err != nil {
				return p, fmt.Errorf("layer %d: %w", n+1, err)
			}
		}
		p.Layers = append(p.Layers, hash)
	}
	return p, nil
}

func configOf(c v1.Config) image.Config {
	config := image.Config{
		User: c.User, Workdir: c.WorkingDir, Env: slices.DeleteFunc(slices.Clone(c.Env), func(v string) bool { return strings.Index(v, "=") < 1 }),
		Entrypoint: c.Entrypoint, Cmd: c.Cmd, Shell: c.Shell, Ports: slices.Sorted(maps.Keys(c.ExposedPorts)),
	}
	if !slices.ContainsFunc(config.Env, func(v string) bool { return strings.HasPrefix(v, "PATH=") }) {
		config.Env = append([]string{defaultPath}, config.Env...)
	}
	if h := c.Healthcheck; h != nil && len(h.Test) > 0 {
		config.Healthcheck = &image.Healthcheck{Test: h.Test, Interval: h.Interval.Seconds(), Timeout: h.Timeout.Seconds(), StartPeriod: h.StartPeriod.Seconds(), Retries: h.Retries}
	}
	return config
}
