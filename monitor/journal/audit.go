package journal

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"slices"
)

// The values of Fault.Problem.
const (
	Changed   = "changed"
	Dropped   = "dropped"
	Added     = "added"
	Reordered = "reordered"
)

// Fault is a stretch of events that is not as it was written.
type Fault struct {
	Problem string
	// First and Last are the events' numbers, or for Added those that they claim.
	// They are 0 if the fault cannot be pinned to an event.
	First, Last uint64
	// Line is where in the file the fault starts, from 1, or 0 for nowhere.
	Line uint64
	Note string
}

// maxStretches bounds the memory and time that a shuffled journal can cost.
const maxStretches = 500

// stretch is lines in a row, each of which is the next link after the one before.
type stretch struct {
	line, count uint64
	// first is 0 for lines that are no records.
	first uint64
	head  record
	// tail is the chain's value as its last line gives it.
	tail string
	// placed says that it is where it belongs among the other stretches.
	placed bool
}

func (s *stretch) last() uint64 { return s.first + s.count - 1 }

// Audit compares a journal with the end that it was sealed at, and says how they
// differ. Unless standIns is set, an event that was withheld counts as changed.
//
// It can name an event because each line carries the chain. If the whole chain
// was made anew to fit a change, all that it can say is that this was done.
func Audit(file io.Reader, sealed Position, standIns bool) ([]Fault, error) {
	stretches, faults, err := split(file, standIns)
	if err != nil {
		return nil, err
	}
	if len(stretches) > maxStretches {
		from := stretches[1]
		return append(faults, Fault{Problem: Changed, Line: from.line, Note: "the chain breaks in too many places to list"}), nil
	}
	place(stretches, sealed.Seq)
	faults = append(faults, compare(stretches, sealed)...)
	if end := len(stretches) - 1; len(faults) == 0 && end >= 0 && stretches[end].tail != sealed.Chain {
		faults = append(faults, Fault{Problem: Changed, Note: "its chain was made anew, so the event cannot be named"})
	}
	slices.SortStableFunc(faults, func(a, b Fault) int { return cmp.Compare(a.First, b.First) })
	return faults, nil
}

func split(file io.Reader, standIns bool) (all []*stretch, faults []Fault, err error) {
	lines := bufio.NewReaderSize(file, 64<<10)
	for number := uint64(1); len(all) <= maxStretches; number++ {
		line, err := boundedLine(lines)
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, nil, err
		}
		r, ok := parseRecord(line)
		if number == 1 && string(line) != header {
			faults = append(faults, Fault{Problem: Changed, Line: 1, Note: "its first line is not the header"})
		}
		if len(line) == 0 {
			break
		} else if number == 1 && !ok {
			continue
		}
		var e struct{ Seq uint64 }
		if !ok || r.standIn && !standIns || json.Unmarshal(r.body, &e) != nil {
			e.Seq = 0
		}
		r.body = nil
		if len(all) > 0 {
			if s := all[len(all)-1]; s.first == 0 && e.Seq == 0 || s.first > 0 && e.Seq == s.last()+1 && r.follows(s.tail) {
				s.count, s.tail = s.count+1, r.chain
				continue
			}
		}
		all = append(all, &stretch{line: number, count: 1, first: e.Seq, head: r, tail: r.chain})
	}
	return all, faults, nil
}

// boundedLine reads past the end of a line, and returns only the start of one that is too long.
func boundedLine(from *bufio.Reader) (line []byte, err error) {
	for {
		part, err := from.ReadSlice('\n')
		if len(line)+len(part) <= maxLine {
			line = append(line, part...)
		} else {
			line[0] = 0 // so that it is no record
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return line, err
		}
	}
}

// place marks the stretches that keep the most events in order, so that the
// fewest are said to have moved.
func place(all []*stretch, events uint64) {
	kept, before := make([]uint64, len(all)), make([]int, len(all))
	best := -1
	for i, s := range all {
		if s.first == 0 || s.first > events {
			continue
		}
		kept[i], before[i] = s.count, -1
		for j, earlier := range all[:i] {
			if kept[j] == 0 || earlier.first > s.first || earlier.first == s.first && earlier.count == 1 || earlier.last() >= s.last() {
				continue
			}
			if total := kept[j] + min(s.count, s.last()-earlier.last()); total > kept[i] {
				kept[i], before[i] = total, j
			}
		}
		if best < 0 || kept[i] > kept[best] {
			best = i
		}
	}
	for ; best >= 0; best = before[best] {
		all[best].placed = true
	}
}

// comparison finds what became of each event that the placed stretches lack.
type comparison struct {
	all []*stretch
	// explained holds the stretches that are not placed, and have their fault.
	explained map[*stretch]bool
	faults    []Fault
}

func (c *comparison) add(problem string, first, last, line uint64) {
	if n := len(c.faults) - 1; n >= 0 && problem != Added && c.faults[n].Problem == problem && c.faults[n].Last+1 == first {
		c.faults[n].Last = last
		return
	}
	c.faults = append(c.faults, Fault{Problem: problem, First: first, Last: last, Line: line})
}

func compare(all []*stretch, sealed Position) []Fault {
	c := &comparison{all: all, explained: map[*stretch]bool{}}
	// The events before next are accounted for. The last of them left the chain at
	// tail, or would have left it at mended if only its copy of the chain was changed.
	next, tail, mended := uint64(1), afterHeader().Chain, ""
	var between []*stretch
	for _, s := range all {
		if !s.placed {
			between = append(between, s)
			continue
		}
		own := ""
		switch {
		case s.first > next:
			c.gap(next, s.first-1, between)
		case s.first < next:
			// The stretch before ran on into lines that only look like these.
			c.add(Added, s.first, next-1, s.line-(next-s.first))
		case !s.head.follows(tail) && (mended == "" || !s.head.follows(mended)):
			c.add(Changed, s.first, s.first, s.line)
			if s.count == 1 {
				own, _ = link(tail, s.head.digest) // empty if tail is no chain
			}
		}
		if s.last() > sealed.Seq {
			c.add(Added, sealed.Seq+1, s.last(), s.line+sealed.Seq+1-s.first)
		}
		next, tail, mended, between = s.last()+1, s.tail, own, nil
	}
	if next <= sealed.Seq {
		c.gap(next, sealed.Seq, between)
	}
	for _, s := range all {
		if s.placed || c.explained[s] {
			continue
		}
		if s.first == 0 {
			c.faults = append(c.faults, Fault{Problem: Changed, Line: s.line, Note: "a line that is no event was added"})
		} else {
			c.add(Added, s.first, s.last(), s.line)
		}
	}
	return c.faults
}

// gap explains the events from first to last, in whose place stand the given stretches.
func (c *comparison) gap(first, last uint64, inPlace []*stretch) {
	for first <= last {
		// The next of them that is elsewhere in the file.
		var moved *stretch
		for _, s := range c.all {
			if !s.placed && !c.explained[s] && s.first >= first && s.first <= last && s.last() <= last && (moved == nil || s.first < moved.first) {
				moved = s
			}
		}
		if moved != nil && moved.first == first {
			c.explained[moved] = true
			c.add(Reordered, first, moved.last(), moved.line)
			first = moved.last() + 1
			continue
		}
		end := last
		if moved != nil {
			end = moved.first - 1
		}
		i := slices.IndexFunc(inPlace, func(s *stretch) bool {
			return s.count == 1 && s != moved && !c.explained[s] || s.first == 0 && !c.explained[s]
		})
		if i < 0 {
			c.add(Dropped, first, end, 0)
		} else {
			end = min(end, first+inPlace[i].count-1)
			c.explained[inPlace[i]] = true
			c.add(Changed, first, end, inPlace[i].line)
		}
		first = end + 1
	}
}
