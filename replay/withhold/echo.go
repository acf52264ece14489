package withhold

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"amberlab/monitor/event"
)

// Echo is a place in the export that repeats something withheld, or can.
type Echo struct {
	// Withheld is the part or the field.
	Withheld string   `json:"withheld"`
	Files    []string `json:"files"`
	// Found is some of the withheld text that the files hold. If it is empty they
	// may still hold some: compressed, encoded, in pieces, or too short to look for.
	Found string `json:"found,omitempty"`
	// Part, unless empty, is the one to withhold to be rid of the files or their output.
	Part string `json:"part,omitempty"`
}

// anywhere is every place that what a guest saw or did can reach.
var anywhere = []string{Memory, Disk, Capture, Task, Output, Rules, Canaries, Annexes, inJournal, inResult}

// reach gives the places that can repeat a part, where that is not anywhere.
var reach = map[string][]string{
	// The journal has the headers and bodies that the keys would show.
	TLSKeys: {Memory, Disk, Annexes, inJournal},
	Rules:   {Task, inJournal, inResult},
	Memory:  {Disk, Capture, Output, Annexes, inJournal, inResult},
	Disk:    {Memory, Capture, Task, Output, Annexes, inJournal, inResult},
}

func (p *Plan) findEchoes(ctx context.Context) error {
	places := map[string][]string{}
	for _, name := range slices.Sorted(maps.Keys(p.Files)) {
		places[partOf(name)] = append(places[partOf(name)], name)
	}
	for _, what := range slices.Concat(p.Withheld.Parts, p.Withheld.Fields) {
		can := reach[what]
		if can == nil {
			can = anywhere
		}
		for _, place := range slices.Sorted(maps.Keys(places)) {
			found, rest := Echo{Withheld: what, Part: p.remedy(place)}, Echo{Withheld: what, Part: p.remedy(place)}
			for _, name := range places[place] {
				var text string
				if !isPacked(name) {
					var err error
					if text, err = p.needles(what).findIn(ctx, p.Files[name]); err != nil {
						return err
					}
				}
				if text != "" {
					found.Files, found.Found = append(found.Files, name), text
				} else if slices.Contains(can, place) {
					rest.Files = append(rest.Files, name)
				}
			}
			p.Echoes = append(p.Echoes, slices.DeleteFunc([]Echo{found, rest}, func(e Echo) bool { return e.Files == nil })...)
		}
	}
	return nil
}

func (p *Plan) remedy(place string) string {
	if place == inResult {
		place = Output
	}
	if !slices.Contains(Parts, place) || p.withholds(place) {
		return ""
	}
	return place
}

// A needle is the start of a line of withheld text. A shorter one would be found by chance.
const (
	shortestNeedle = 8
	longestNeedle  = 48
	maxNeedles     = 200_000
	// maxAlike bounds the needles that start alike, and so the work for each byte.
	maxAlike = 64
)

type needles struct {
	// byStart goes by a needle's first eight bytes, and starts by its first two.
	byStart map[uint64][][]byte
	starts  [1 << 16]bool
	count   int
}

func (p *Plan) needles(what string) *needles {
	if p.values[what] == nil {
		p.values[what] = &needles{byStart: map[uint64][][]byte{}}
	}
	return p.values[what]
}

// add takes each line as it is, as JSON writes it, and as it was on the wire.
func (n *needles) add(text string) {
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); len(line) < shortestNeedle || n.count >= maxNeedles {
			continue
		}
		line = line[:min(len(line), 2*longestNeedle)]
		quoted, _ := json.Marshal(line) // a string always can be
		for _, form := range [][]byte{[]byte(line), quoted[1 : len(quoted)-1], event.Decode(line)} {
			if form = form[:min(len(form), longestNeedle)]; len(form) < shortestNeedle {
				continue
			}
			start := binary.LittleEndian.Uint64(form)
			if alike := n.byStart[start]; len(alike) < maxAlike && !slices.ContainsFunc(alike, func(b []byte) bool { return bytes.Equal(b, form) }) {
				n.byStart[start], n.starts[uint16(start)], n.count = append(alike, form), true, n.count+1
			}
		}
	}
}

// findIn returns the first needle that a file holds, or "".
func (n *needles) findIn(ctx context.Context, path string) (string, error) {
	if n.count == 0 {
		return "", nil
	}
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	buffer := make([]byte, 64<<10)
	for offset := int64(0); ctx.Err() == nil; offset += int64(len(buffer) - longestNeedle) {
		size, err := file.ReadAt(buffer, offset)
		for rest := buffer[:size]; len(rest) >= shortestNeedle; rest = rest[1:] {
			start := binary.LittleEndian.Uint64(rest)
			if !n.starts[uint16(start)] {
				continue
			}
			for _, needle := range n.byStart[start] {
				if bytes.HasPrefix(rest, needle) {
					return event.Text(needle), nil
				}
			}
		}
		if errors.Is(err, io.EOF) {
			return "", nil
		} else if err != nil {
			return "", err
		}
	}
	return "", ctx.Err()
}
