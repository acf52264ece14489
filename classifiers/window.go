package classifiers

import (
	"container/list"
	"encoding/binary"
	"slices"
	"time"
)

// maxMarks bounds what one rule remembers.
const maxMarks = 50_000

// groupKey names the events that may make up one match.
type groupKey struct {
	owner uint64 // a process or a tree, or 0 for the run
	per   key
}

// markKey is a group, and in it a distinct value or the number of a step.
type markKey struct {
	group groupKey
	slot  key
}

func numbered(n uint64) (slot key) {
	binary.BigEndian.PutUint64(slot[:], n)
	return slot
}

// mark is an event that a threshold has counted, or the start of a sequence.
type mark struct {
	markKey
	since          time.Duration // of its first event
	events         []uint64
	inAll, inGroup *list.Element
}

// window holds the marks of one rule until they are too old to matter. A match
// uses none of them up, or a guest could spend them on one that does not freeze.
type window struct {
	marks  map[markKey]*mark
	groups map[groupKey]*list.List
	// owned has the groups of each owner.
	owned  map[uint64]map[key]bool
	all    list.List // by since
	serial uint64
}

func newWindow() *window {
	return &window{marks: map[markKey]*mark{}, groups: map[groupKey]*list.List{}, owned: map[uint64]map[key]bool{}}
}

// expire drops the marks from before the given time.
func (w *window) expire(before time.Duration) {
	for w.all.Len() > 0 && w.all.Front().Value.(*mark).since < before {
		w.remove(w.all.Front().Value.(*mark))
	}
}

// trim drops the oldest marks that are over the limit, and reports whether there were any.
func (w *window) trim() (over bool) {
	for ; len(w.marks) > maxMarks; over = true {
		w.remove(w.all.Front().Value.(*mark))
	}
	return over
}

// forget drops the marks of an owner that can make no more events.
func (w *window) forget(owner uint64) {
	for per := range w.owned[owner] {
		for group := w.groups[groupKey{owner, per}]; group.Len() > 0; {
			w.remove(group.Front().Value.(*mark))
		}
	}
}

func (w *window) remove(m *mark) {
	group := w.groups[m.group]
	if group.Remove(m.inGroup); group.Len() == 0 {
		delete(w.groups, m.group)
		if delete(w.owned[m.group.owner], m.group.per); len(w.owned[m.group.owner]) == 0 {
			delete(w.owned, m.group.owner)
		}
	}
	w.all.Remove(m.inAll)
	delete(w.marks, m.markKey)
}

// drop removes the mark with this key, if there is one.
func (w *window) drop(at markKey) {
	if m := w.marks[at]; m != nil {
		w.remove(m)
	}
}

// put replaces any mark with the same key. The new one is the youngest, unless
// it continues another and so shares its age.
func (w *window) put(m, continues *mark) {
	w.drop(m.markKey)
	if w.groups[m.group] == nil {
		w.groups[m.group] = list.New()
		if w.owned[m.group.owner] == nil {
			w.owned[m.group.owner] = map[key]bool{}
		}
		w.owned[m.group.owner][m.group.per] = true
	}
	w.marks[m.markKey], m.inGroup = m, w.groups[m.group].PushBack(m)
	if continues == nil {
		m.inAll = w.all.PushBack(m)
	} else {
		m.inAll = w.all.InsertAfter(m, continues.inAll)
	}
}

// count adds an event to a threshold, and reports whether the group has reached it.
func (w *window) count(p *pattern, at markKey, now time.Duration, seq uint64) bool {
	if len(p.distinct) == 0 {
		w.serial++
		at.slot = numbered(w.serial)
	}
	w.put(&mark{markKey: at, since: now, events: []uint64{seq}}, nil)
	group := w.groups[at.group]
	if group.Len() > p.count {
		w.remove(group.Front().Value.(*mark))
	}
	return group.Len() == p.count
}

// counted returns the events that a threshold holds for a group.
func (w *window) counted(group groupKey) []uint64 {
	var events []uint64
	for at := w.groups[group].Front(); at != nil; at = at.Next() {
		events = append(events, at.Value.(*mark).events...)
	}
	return events
}

// advance adds an event that fits the steps whose bits are set, and returns the
// events of the sequence if it completes one. Of all the ways to reach a step,
// only the one that began last is kept, since it expires last.
func (w *window) advance(steps int, fits uint, group groupKey, now time.Duration, seq uint64) (complete []uint64) {
	// Backwards, so that the event does not follow itself.
	for step := steps - 1; step >= 0; step-- {
		if fits&(1<<step) == 0 {
			continue
		}
		at := markKey{group, numbered(uint64(step))}
		if step == 0 {
			w.put(&mark{markKey: at, since: now, events: []uint64{seq}}, nil)
			continue
		}
		before := w.marks[markKey{group, numbered(uint64(step - 1))}]
		if before == nil {
			continue
		}
		if events := slices.Concat(before.events, []uint64{seq}); step == steps-1 {
			complete = events
		} else {
			w.put(&mark{markKey: at, since: before.since, events: events}, before)
		}
	}
	return complete
}
