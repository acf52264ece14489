//go:build linux

package survey

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"maps"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"amberlab/envd/wire"
)

const (
	// maxNames keeps one crowded folder from using up the survey.
	maxNames = 20_000
	// maxVisits and maxPathBytes bound the walk's time and memory.
	maxVisits    = 4 * wire.MaxSurveyChanges
	maxPathBytes = 16 << 20
)

// folder is a path that is a folder in at least one of a volume's trees.
type folder struct {
	on                *volume
	name              string
	now, upper, lower bool
	// whole says that the upper layer does not list all that differs in it.
	whole bool
}

// version is one side of a change.
type version struct {
	*wire.File
	on      *volume
	name    string
	from    tree
	planted *planted
}

func (v version) open() (io.ReadCloser, error) {
	if v.planted != nil {
		if v.planted.content == nil {
			return nil, errors.New("it was too large to keep")
		}
		return io.NopCloser(bytes.NewReader(v.planted.content)), nil
	}
	f, err := v.from.open(v.name, 0)
	if errors.Is(err, unix.EWOULDBLOCK) && v.on.upper != noTree {
		// A lease is on the overlay's inode, and not on those beneath.
		if f, err = v.on.upper.open(v.name, 0); errors.Is(err, unix.ENOENT) {
			f, err = v.on.lower.open(v.name, 0)
		}
	}
	return f, err
}

// equals ignores times. It reads no more than was's size, which the lab chose.
func (v version) equals(was version) bool {
	if v.File == nil || was.File == nil {
		return v.File == was.File
	}
	a, b := *v.File, *was.File
	if a.Changed = b.Changed; a != b || a.Type != wire.TypeFile || a.Size == 0 {
		return a == b
	}
	now, err := v.open()
	if err != nil {
		return false
	}
	defer now.Close()
	if was.planted != nil && was.planted.content == nil {
		sum, err := hash(now, a.Size)
		return err == nil && sum == was.planted.sum
	}
	then, err := was.open()
	if err != nil {
		return false
	}
	defer then.Close()
	var x, y [16 << 10]byte
	for left := a.Size; left > 0; left -= int64(len(x)) {
		n := min(left, int64(len(x)))
		_, errX := io.ReadFull(now, x[:n])
		_, errY := io.ReadFull(then, y[:n])
		if errX != nil || errY != nil || !bytes.Equal(x[:n], y[:n]) {
			return false
		}
	}
	return true
}

type wanted struct {
	wire.Content
	version
}

// walk compares what the workload sees with the template. The kernel has then
// applied whiteouts and redirects, and the upper layer only says where to look.
type walk struct {
	out     *answer
	under   []string
	volumes []*volume
	// queue makes it breadth first, so that a deep tree is what a limit cuts.
	queue                      []folder
	wanted                     []wanted
	changes, visits, pathBytes int
}

func (s *Surveyor) files(out *answer, request *wire.Survey) {
	out.cost = 0
	w := &walk{out: out, under: request.Under, volumes: s.volumes}
	for _, v := range s.volumes {
		layered := v.upper != noTree
		w.queue = append(w.queue, folder{on: v, name: ".", now: true, upper: layered, lower: layered, whole: !layered})
	}
	for ; len(w.queue) > 0 && !w.spent(); w.queue = w.queue[1:] {
		for _, name := range w.names(w.queue[0]) {
			if !w.spent() {
				w.visit(w.queue[0], name)
			}
		}
	}
	if w.spent() {
		out.cut("the search for changes stopped after %d of them (name a folder to look there)", w.changes)
	}
	w.sendContent(request.MaxContent)
}

func (w *walk) spent() bool {
	return w.changes >= wire.MaxSurveyChanges || w.visits >= maxVisits || w.pathBytes >= maxPathBytes || w.out.full()
}

func (w *walk) names(in folder) []string {
	all := slices.Collect(maps.Keys(in.on.planted[in.name]))
	add := func(t tree, there bool) {
		if !there {
			return
		}
		names, more, err := t.list(in.name, maxNames)
		if all = append(all, names...); err != nil {
			w.out.omit("%s could not be listed: %v", path.Join(in.on.at, in.name), err)
		} else if more {
			w.out.omit("only %d names in %s were examined", maxNames, path.Join(in.on.at, in.name))
		}
	}
	add(in.on.now, in.whole && in.now)
	add(in.on.lower, in.whole && in.lower)
	add(in.on.upper, !in.whole && in.upper)
	slices.Sort(all)
	return slices.Compact(all)
}

func (w *walk) visit(in folder, base string) {
	v, name := in.on, path.Join(in.name, base)
	full := path.Join(v.at, name)
	asked := len(w.under) == 0 || slices.ContainsFunc(w.under, func(dir string) bool { return within(full, dir) })
	if !asked && !slices.ContainsFunc(w.under, func(dir string) bool { return within(dir, full) }) {
		return
	}
	w.visits++
	w.pathBytes += len(name)
	var errs []error
	find := func(t tree, there bool) version {
		found := version{on: v, name: name, from: t}
		if there {
			var err error
			found.File, err = t.describe(name)
			errs = append(errs, err)
		}
		return found
	}
	now, template := find(v.now, in.now), find(v.lower, in.lower)
	if err := cmp.Or(errs...); err != nil {
		w.out.omit("%.200s could not be examined: %v", full, err)
		return
	}
	// The kernel makes the devices in /dev with their folders, and envd its mount points.
	system := v.kind == "devtmpfs" && (now.File == nil || now.Type != wire.TypeFile) ||
		isFolder(now) && slices.ContainsFunc(w.volumes, func(other *volume) bool { return other.at == full })
	if asked && !system {
		w.compare(full, template, now, v.planted[in.name][base])
	}
	next := folder{on: v, name: name, now: isFolder(now), lower: isFolder(template)}
	if next.now && next.lower && !in.whole {
		next.upper = isFolder(find(v.upper, in.upper))
		next.whole = next.upper && v.upper.replacesLower(name)
	} else {
		next.whole = true
	}
	if next.now || next.lower || v.planted[name] != nil {
		w.queue = append(w.queue, next)
	}
}

func isFolder(v version) bool { return v.File != nil && v.Type == wire.TypeFolder }

func (w *walk) compare(full string, before, now version, p *planted) {
	change := wire.Change{Path: encode(full), After: now.File, InMemory: now.on.inMemory()}
	if p != nil {
		left := version{File: &p.File, planted: p}
		if change.ByLab = now.equals(left); !change.ByLab {
			before, change.Planted = left, true
		}
	}
	if !change.Planted && now.equals(before) {
		return
	}
	change.Before = before.File
	w.out.send(wire.SurveyRecord{Change: &change})
	for i, side := range []version{before, now} {
		if side.File != nil && side.Type == wire.TypeFile && (side.planted == nil || side.planted.content != nil) {
			w.wanted = append(w.wanted, wanted{wire.Content{Change: w.changes, Before: i == 0}, side})
		}
	}
	w.changes++
}

func (w *walk) sendContent(room int64) {
	slices.SortStableFunc(w.wanted, func(a, b wanted) int { return cmp.Compare(a.Size, b.Size) })
	buffer := make([]byte, wire.ChunkSize)
	for _, want := range w.wanted {
		if room -= want.Size; room < 0 || w.out.err != nil {
			return
		}
		w.out.send(wire.SurveyRecord{Content: &want.Content})
		if want.Size == 0 {
			continue
		}
		f, err := want.open()
		if err == nil {
			_, err = io.CopyBuffer(contentWriter{w.out}, io.LimitReader(f, want.Size), buffer)
			_ = f.Close()
		}
		if err != nil {
			w.out.omit("%.200s could not be read: %v", want.name, err)
		}
	}
}

type contentWriter struct{ out *answer }

func (c contentWriter) Write(p []byte) (int, error) {
	return len(p), wire.WriteFrame(c.out, wire.FrameStdout, p)
}
