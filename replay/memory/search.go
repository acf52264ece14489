package memory

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
)

// The bounds of a text to search for, in bytes.
const (
	MinText = 4
	MaxText = 1024
)

const (
	// maxHits bounds those listed for each label and form, so that no flood of one hides another.
	maxHits = 100
	// reach is how much is quoted on each side of a hit.
	reach = 40
)

// Sought is a text to search for. Several may share a label.
type Sought struct{ Label, Text string }

// Found is what the search found of one label.
type Found struct {
	Label string `json:"label"`
	// Count includes the hits that are not listed.
	Count int   `json:"count"`
	Hits  []Hit `json:"hits"`
}

// Hit is one place in RAM.
type Hit struct {
	// Address is physical.
	Address int64 `json:"address"`
	// Form is "plain", "base64", "hex" or "utf-16".
	Form string `json:"form"`
	// Before and After are the bytes around it, with a dot for each that is not printable ASCII.
	Before string `json:"before"`
	After  string `json:"after"`
}

type needle struct {
	text   []byte
	form   string
	found  *Found
	listed *int
}

// forms returns the ways in which text may stand in memory.
func forms(text string) map[string][]string {
	var wide []byte
	for _, c := range []byte(text) {
		wide = append(wide, c, 0)
	}
	spelt := hex.EncodeToString([]byte(text))
	all := map[string][]string{"plain": {text}, "utf-16": {string(wide)}, "hex": slices.Compact([]string{spelt, strings.ToUpper(spelt)})}
	// Base64 spells a text in three ways, by where it starts. Its end characters depend on its neighbours.
	for shift := range 3 {
		spelt := base64.RawStdEncoding.EncodeToString(append(make([]byte, shift), text...))
		spelt = spelt[(shift*8+5)/6 : (shift+len(text))*8/6]
		all["base64"] = append(all["base64"], slices.Compact([]string{spelt, strings.NewReplacer("+", "-", "/", "_").Replace(spelt)})...)
	}
	return all
}

// Search reads RAM once, however much is sought. It misses a text that lies
// across two pages, unless those are neighbours in physical memory too.
func (r *RAM) Search(ctx context.Context, sought []Sought) ([]*Found, error) {
	const filterBits = 20
	slot := func(b []byte) uint32 { return binary.LittleEndian.Uint32(b) * 0x9e3779b1 >> (32 - filterBits) }
	var filter [1 << filterBits / 8]byte
	needles, listed, all := map[uint32][]needle{}, map[[2]string]*int{}, []*Found{}
	for _, s := range sought {
		if len(s.Text) < MinText || len(s.Text) > MaxText {
			return nil, fmt.Errorf("search for %.100q: it has %d bytes, and must have %d to %d", s.Label, len(s.Text), MinText, MaxText)
		}
		i := slices.IndexFunc(all, func(f *Found) bool { return f.Label == s.Label })
		if i < 0 {
			i, all = len(all), append(all, &Found{Label: s.Label, Hits: []Hit{}})
		}
		for form, spellings := range forms(s.Text) {
			key := [2]string{s.Label, form}
			if listed[key] == nil {
				listed[key] = new(int)
			}
			for _, text := range spellings {
				n := needle{[]byte(text), form, all[i], listed[key]}
				at := slot(n.text)
				filter[at/8] |= 1 << (at % 8)
				needles[at] = append(needles[at], n)
			}
		}
	}
	const margin = 2*MaxText + reach
	err := r.scan(ctx, margin, func(offset int64, data []byte, own int) error {
		for i := own; i < len(data)-margin; i++ {
			at := slot(data[i:])
			if filter[at/8]&(1<<(at%8)) == 0 {
				continue
			}
			for _, n := range needles[at] {
				if !bytes.HasPrefix(data[i:], n.text) {
					continue
				}
				if n.found.Count++; *n.listed < maxHits {
					*n.listed++
					n.found.Hits = append(n.found.Hits, Hit{r.address(offset + int64(i)), n.form, dotted(data[max(0, i-reach):i]), dotted(data[i+len(n.text):][:reach])})
				}
			}
		}
		return nil
	})
	return all, err
}

func dotted(data []byte) string {
	text := bytes.Clone(data)
	for i, c := range text {
		if c < ' ' || c > '~' {
			text[i] = '.'
		}
	}
	return string(text)
}
