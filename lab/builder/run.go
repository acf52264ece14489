//go:build linux

package builder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"amberlab/envd/client"
	"amberlab/lab/image/rootfs"
	"amberlab/scenarios"
	"amberlab/vmm/gateway/policy"
)

// step is a command to run in a stage. All of it goes into the cache's key.
type step struct {
	Args    []string
	User    string
	Offline bool
	// Mounts has the digest of what the command sees at each path. None of that goes into the image.
	Mounts map[string]string
	mounts map[string]*rootfs.Node
}

func (c *step) mount(target string, node *rootfs.Node) (err error) {
	if c.mounts == nil {
		c.Mounts, c.mounts = map[string]string{}, map[string]*rootfs.Node{}
	}
	c.mounts[target] = node
	c.Mounts[target], err = rootfs.Digest(node)
	return err
}

func (b *build) run(s *stage, c step) error {
	c.User = cmp.Or(c.User, scenarios.UserRoot)
	if _, err := findOwner(s.tree, c.User, false); err != nil {
		return Mistake{err}
	}
	// With the network in the key, a host that one build was given cannot answer for another's.
	key := keyOf(s.key, "run", c, s.variables(), s.dir(), b.Network.Allow, b.Network.Mirrors)
	hash := b.cache.find(key)
	if hash != "" && !b.refresh {
		b.logf("  cached")
		return b.take(s, b.cache.layer(hash), keyOf(key, hash), c)
	}
	m, err := b.machineFor(s)
	if err != nil {
		return err
	}
	d, err := b.execute(m, c)
	if err != nil {
		return err
	}
	if err := b.cache.keep(key, d); err != nil {
		return err
	}
	if err := b.take(s, b.cache.layer(d.hash), keyOf(key, d.hash), c); err != nil {
		return err
	}
	// The guest has the step's own files, and still has what was mounted and lent.
	has, err := bootable(s.tree)
	for name, node := range m.lent {
		if now := s.tree.Lstat(name); now != nil && now != m.before[name] {
			m.lent[name] = now // the step has written it, which stands
		} else if err == nil {
			err = has.Put(name, node)
		}
	}
	for _, target := range slices.Sorted(maps.Keys(c.mounts)) {
		if err == nil {
			err = has.Put(target, rootfs.File(0, "")) // unlike anything, so that it is replaced
		}
	}
	m.has = has
	return err
}

// take applies a step's layer, but for what it did under its mounts. The new key covers
// what came out, since a step that is run again may give something else. It covers
// the command too, which could have left a trap in the machine and changed no file.
func (b *build) take(s *stage, layer, key string, c step) error {
	before := s.tree.Clone()
	if err := s.tree.ApplyWithin(b.ctx, layer, &b.memory); err != nil {
		return mistakef("take the step's files: %w", err)
	}
	for _, target := range slices.Sorted(maps.Keys(c.Mounts)) {
		if err := s.tree.Put(target, before.Lstat(target)); err != nil {
			return mistakef("unmount %s: %w", target, err)
		}
	}
	s.key = key
	return nil
}

func (b *build) execute(m *machine, c step) (draft, error) {
	s, seen := m.of, m.of.tree.Clone()
	for _, target := range slices.Sorted(maps.Keys(c.mounts)) {
		if err := seen.Put(target, c.mounts[target].Clone()); err != nil {
			return draft{}, mistakef("mount %s: %w", target, err)
		}
	}
	m.before = map[string]*rootfs.Node{}
	for name := range m.lent {
		m.before[name] = s.tree.Lstat(name)
	}
	if err := m.show(b.ctx, seen); err != nil {
		return draft{}, err
	}
	rules := m.phase.Policy
	if c.Offline {
		rules = &policy.Policy{Mode: policy.Allowlist}
	}
	if err := errors.Join(m.gateway.Apply(rules), m.namespace.Check()); err != nil {
		return draft{}, err
	}
	result, err := m.guest.Envd.Exec(b.ctx, client.Command{Args: c.Args, User: c.User, Dir: s.dir(), Env: m.env(s.variables()), Stdout: m.log, Stderr: m.log})
	m.log.flush()
	if err = errors.Join(m.failed(err), m.gateway.Sync(b.ctx)); err != nil {
		return draft{}, err
	} else if result.Exit != 0 {
		return draft{}, mistakef("the command ended with status %d (its output is above)", result.Exit)
	}
	ctx, cancel := context.WithCancel(b.ctx)
	defer cancel()
	r, w := io.Pipe()
	given := make(chan error, 1)
	go func() {
		err := m.guest.Envd.GiveLayer(ctx, w)
		_ = w.CloseWithError(err)
		given <- err
	}()
	d, err := b.cache.receive(r)
	if err != nil {
		cancel()
	}
	_ = r.Close()
	if fault := <-given; err != nil {
		return d, Mistake{fmt.Errorf("take the step's files: %s", printable(err.Error()))}
	} else if fault != nil {
		return d, m.failed(fault)
	}
	return d, nil
}
