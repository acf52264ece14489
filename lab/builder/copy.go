//go:build linux

package builder

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/patternmatcher"

	"amberlab/lab/image/oci"
	"amberlab/lab/image/rootfs"
)

const maxSources = 1024

// copying is a COPY or an ADD.
type copying struct {
	instructions.SourcesAndDest
	from, chown, chmod   string
	exclude              []string
	parents, add, unpack bool
}

// piece is one thing to copy. A folder stands for what is in it.
type piece struct {
	name string
	node *rootfs.Node
}

func (r *recipe) copy(s *stage, number int, c copying) error {
	pieces, err := r.pieces(number, c)
	if err != nil {
		return err
	}
	p := &placer{tree: s.tree, copies: map[*rootfs.Node]*rootfs.Node{}}
	if c.chown != "" {
		who, err := findOwner(s.tree, c.chown, true)
		if p.owner = &who; err != nil {
			return mistakef("--chown: %w", err)
		}
	}
	if c.chmod != "" {
		bits, err := strconv.ParseInt(c.chmod, 8, 32)
		if p.bits = &bits; err != nil || bits < 0 || bits > 0o7777 {
			return mistakef("--chmod=%.20s is no mode in octal (write one such as 755)", c.chmod)
		}
	}
	to := s.absolute(c.DestPath)
	intoFolder := strings.HasSuffix(to, "/") || s.tree.Stat(to).IsDir() || c.parents
	if len(pieces) > 1 && !intoFolder && !pieces[0].node.IsDir() {
		return mistakef("several files need a folder to go in (end %.200q with a slash)", c.DestPath)
	}
	for _, one := range pieces {
		if r.ctx.Err() != nil {
			return r.ctx.Err()
		}
		target := to
		if c.parents {
			target = path.Join(to, one.name)
		} else if intoFolder && !one.node.IsDir() {
			target = path.Join(to, path.Base(one.name))
		}
		digest, err := rootfs.Digest(one.node)
		if err != nil {
			return mistakef("read %.200q: %w", one.name, err)
		}
		s.key = keyOf(s.key, "copy", digest, target, c.chown, c.chmod)
		if err := p.place(path.Clean(target), one.node); err != nil {
			return mistakef("copy %.200q to %.200q: %w", one.name, target, err)
		}
	}
	// This also bounds what a later instruction can be made to hash.
	if size, entries := s.tree.Weigh(); entries > rootfs.MaxEntries || size > r.names.MaxSize {
		return mistakef("the image has more than %d files or %d bytes (copy less)", rootfs.MaxEntries, r.names.MaxSize)
	}
	return nil
}

func (r *recipe) pieces(number int, c copying) (pieces []piece, err error) {
	if len(c.SourcePaths) > maxSources {
		return nil, mistakef("it has more than %d sources (copy a folder, or use a pattern)", maxSources)
	}
	count := 0
	for _, written := range c.SourcePaths {
		if c.add && (strings.Contains(written, "://") || strings.HasPrefix(written, "git@")) {
			return nil, mistakef("ADD fetches nothing, since the host would have to (use RUN with curl or git, and allow that host)")
		}
		tree, err := r.tree(c.from, number)
		if err != nil {
			return nil, err
		}
		found, err := match(r.ctx, tree, written)
		if err != nil {
			return nil, mistakef("%.200q: %w (check %s)", written, err, cmp.Or(c.from, "the context and its .dockerignore"))
		}
		for _, one := range found {
			_, entries := one.node.Weigh()
			if count += 1 + entries; count > rootfs.MaxEntries {
				return nil, mistakef("its sources have more than %d files (copy fewer)", rootfs.MaxEntries)
			} else if r.ctx.Err() != nil {
				return nil, r.ctx.Err()
			}
			if c.unpack && one.node.Mode.IsRegular() && isTar(one.node) {
				if one.node, err = r.unpacked(one.node); err != nil {
					return nil, mistakef("unpack %.200q: %w", one.name, err)
				}
			}
			if one.node, err = without(r.ctx, one, c.exclude); err != nil {
				return nil, mistakef("--exclude: %w", err)
			} else if one.node != nil {
				pieces = append(pieces, one)
			}
		}
	}
	for _, inline := range c.SourceContents {
		file := rootfs.File(0o644, inline.Data)
		file.Time = time.Now().Unix()
		pieces = append(pieces, piece{inline.Path, file})
	}
	return pieces, nil
}

// match fails for a plain name that is missing, but not for a pattern that nothing fits.
func match(ctx context.Context, tree *rootfs.Node, written string) (found []piece, err error) {
	names, isPattern := []string{"/"}, false
	for part := range strings.SplitSeq(path.Join("/", written), "/") {
		var next []string
		wild := strings.ContainsAny(part, "*?[")
		for _, name := range names {
			// Through links, each of these can be the same large folder.
			if err := context.Cause(ctx); err != nil {
				return nil, err
			}
			if folder := tree.Stat(name); !wild || folder.IsDir() && folder.Children[part] != nil {
				next = append(next, path.Join(name, part))
			} else if folder.IsDir() {
				for _, child := range folder.Names() {
					if fits, err := path.Match(part, child); err != nil {
						return nil, err
					} else if fits {
						next = append(next, path.Join(name, child))
					}
				}
			}
			if len(next) > rootfs.MaxEntries {
				return nil, errors.New("too many files fit it")
			}
		}
		names, isPattern = next, isPattern || wild
	}
	for _, name := range names {
		if node := tree.Stat(name); node != nil {
			found = append(found, piece{name, node})
		} else if !isPattern {
			return nil, errors.New("there is no such file")
		}
	}
	return found, nil
}

// without returns nil for a file that is itself left out.
func without(ctx context.Context, one piece, patterns []string) (*rootfs.Node, error) {
	if len(patterns) == 0 {
		return one.node, nil
	}
	matcher, err := patternmatcher.New(patterns)
	if err != nil {
		return nil, err
	} else if one.node.IsDir() {
		node := one.node.Clone()
		return node, prune(ctx, node, "", matcher)
	} else if left, err := matcher.MatchesOrParentMatches(path.Base(one.name)); left || err != nil {
		return nil, err
	}
	return one.node, nil
}

func isTar(file *rootfs.Node) bool {
	if file.Size == 0 {
		return false
	}
	content, err := file.Open()
	if err != nil {
		return false
	}
	defer content.Close()
	plain, err := oci.Decompress(content)
	if err != nil {
		return errors.Is(err, oci.ErrXZ) // so that it is refused, and not copied as it is
	}
	defer plain.Close()
	_, err = tar.NewReader(plain).Next()
	return err == nil
}

func (b *build) unpacked(file *rootfs.Node) (*rootfs.Node, error) {
	content, err := file.Open()
	if err != nil {
		return nil, err
	}
	defer content.Close()
	return b.readTar(content)
}

// placer makes one instruction's copies.
type placer struct {
	tree *rootfs.Node
	// owner and bits, unless nil, take the place of each file's own.
	owner *owner
	bits  *int64
	// copies keeps hard links together.
	copies map[*rootfs.Node]*rootfs.Node
	placed int
}

func (p *placer) copyOf(node *rootfs.Node) *rootfs.Node {
	if known := p.copies[node]; known != nil {
		return known
	}
	copied := *node
	if p.owner != nil {
		copied.UID, copied.GID = p.owner.uid, p.owner.gid
	}
	if p.bits != nil && !node.IsLink() {
		copied.Mode = node.Mode.Type() | rootfs.Permissions(*p.bits)
	}
	if node.IsDir() {
		copied.Children = map[string]*rootfs.Node{}
	} else {
		p.copies[node] = &copied
	}
	return &copied
}

func (p *placer) place(target string, node *rootfs.Node) error {
	who := *cmp.Or(p.owner, &owner{})
	if _, err := p.tree.MkdirAll(path.Dir(target), who.uid, who.gid); err != nil {
		return err
	}
	return p.put(target, node, true)
}

// put merges a folder with any that is there. The one that the instruction names stays as it was.
func (p *placer) put(target string, node *rootfs.Node, named bool) error {
	if p.placed++; p.placed > rootfs.MaxEntries {
		return fmt.Errorf("it is more than %d files", rootfs.MaxEntries)
	}
	copied, old := p.copyOf(node), p.tree.Stat(target)
	switch {
	case old.IsDir() && node.IsDir():
		if !named {
			copied.Children = old.Children
			*old = *copied
		}
	case p.tree.Lstat(target).IsDir():
		return fmt.Errorf("%.200q is a folder", target)
	default:
		if err := p.tree.Put(target, copied); err != nil {
			return err
		}
	}
	for _, name := range node.Names() {
		if err := p.put(path.Join(target, name), node.Children[name], false); err != nil {
			return err
		}
	}
	return nil
}
