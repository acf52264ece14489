package chunks

import (
	"math"
	"os"
	"slices"

	"amberlab/vmm/sparse"
)

const (
	// maxPages is as many as a slot of the table can number.
	maxPages = math.MaxUint32
	slotBits = 20
	// marks is how many of a page's words it is filed under.
	marks = 8
)

// alike finds, among the pages that it has been shown, one that is like a new
// one. It files each under the few of its words that hash lowest, which two
// pages tend to share if they share many. A slot is only ever a hint.
type alike struct {
	slots       []uint32
	best, other [pageSize]byte
}

var zeroPage [pageSize]byte

// closest returns the best model for a page and its content, which holds until
// the next call.
func (a *alike) closest(file *os.File, number int64, page, was []byte) (model uint64, like []byte, err error) {
	if a.slots == nil {
		a.slots = make([]uint32, 1<<slotBits)
	}
	model, like = modelNone, zeroPage[:]
	least := cost(page, like)
	if c := cost(page, was); c <= least {
		model, like, least = modelSelf, was, c
	}
	tried := make([]uint32, 0, marks)
	for _, mark := range marksOf(page) {
		if mark == math.MaxUint64 || number >= maxPages {
			continue
		}
		slot := &a.slots[mark>>8%(1<<slotBits)]
		hint := *slot
		if *slot = uint32(number); hint == 0 || hint == *slot || slices.Contains(tried, hint) {
			continue
		}
		tried = append(tried, hint)
		if err := sparse.ReadAt(file, a.other[:], int64(hint)*pageSize); err != nil {
			return 0, nil, err
		}
		if c := cost(page, a.other[:]); c < least {
			a.best = a.other
			model, like, least = modelPage+uint64(hint), a.best[:], c
		}
	}
	return model, like, nil
}

func marksOf(page []byte) (lowest [marks]uint64) {
	for i := range lowest {
		lowest[i] = math.MaxUint64
	}
	for at := 0; at < pageSize; at += 8 {
		if w := word(page, at); w != 0 {
			const odd = 0x9e3779b97f4a7c15
			h := (w + uint64(at)*odd) * odd
			h = (h ^ h>>32) * odd
			h ^= h >> 32
			lowest[h%marks] = min(lowest[h%marks], h)
		}
	}
	return lowest
}

// cost guesses how ill a page's difference from a model compresses. Pointers
// that have all moved by one distance cost little.
func cost(page, model []byte) (cost int) {
	var recent [16]uint64
	for at := 0; at < pageSize; at += 8 {
		d := word(page, at) - word(model, at)
		if d == 0 {
			continue
		}
		cost++
		if seen := &recent[d*0x9e3779b97f4a7c15>>60]; *seen != d {
			*seen = d
			cost += 3
		}
	}
	return cost
}
