package chunks

import (
	"math"
	"slices"

	"amberlab/vmm/sparse"
)

const (
	// historyPages is part of the format.
	historyPages = 8192
	slotBits     = 20
	// marks is how many of a page's words it is filed under.
	marks = 16
)

// history holds the latest pages that have changed, whatever has become of them since.
type history struct {
	pages [][]byte
	count uint64
}

func (h *history) add(page []byte) {
	if h.count < historyPages {
		h.pages = append(h.pages, slices.Clone(page))
	} else {
		copy(h.pages[h.count%historyPages], page)
	}
	h.count++
}

// page returns the page that has age newer ones, or nil.
func (h *history) page(age uint64) []byte {
	if age >= uint64(len(h.pages)) {
		return nil
	}
	return h.pages[(h.count-1-age)%historyPages]
}

// alike finds a page of its history that is like a new one. It files each under
// the few of its words that hash lowest, which two pages tend to share if they
// share many. A slot is only ever a hint.
type alike struct {
	history
	slots []uint32
}

// closest returns the best model for the page that is to be added next.
func (a *alike) closest(page, was []byte) (model uint64, like []byte) {
	if a.slots == nil {
		a.slots = make([]uint32, 1<<slotBits)
	}
	model, like = modelNone, sparse.Zeros()
	least := cost(page, like)
	if c := cost(page, was); c <= least {
		model, like, least = modelSelf, was, c
	}
	tried := make([]uint64, 0, marks)
	for _, mark := range marksOf(page) {
		if mark == math.MaxUint64 {
			continue
		}
		slot := &a.slots[mark>>8%(1<<slotBits)]
		age := uint64(uint32(a.count) - *slot)
		other := a.page(age)
		if *slot = uint32(a.count) + 1; other == nil || slices.Contains(tried, age) {
			continue
		}
		tried = append(tried, age)
		if c := cost(page, other); c < least {
			model, like, least = modelEarlier+age, other, c
		}
	}
	return model, like
}

func marksOf(page []byte) (lowest [marks]uint64) {
	for i := range lowest {
		lowest[i] = math.MaxUint64
	}
	const odd = 0x9e3779b97f4a7c15
	var last uint64
	for at := 0; at < pageSize; at += wordSize {
		w := word(page, at)
		if w == 0 {
			continue
		}
		// Each process has its memory at other addresses, but at the same places in their pages.
		if top := w >> 40; top > 0x50 && top < 0x80 {
			w %= pageSize
		}
		h := (w + last*odd + uint64(at)<<48) * odd
		h = (h ^ h>>32) * odd
		h ^= h >> 32
		lowest[h%marks], last = min(lowest[h%marks], h), w
	}
	return lowest
}

// cost guesses how ill a page's difference from a model compresses. Pointers
// that have all moved by one distance cost little.
func cost(page, model []byte) (cost int) {
	var recent [16]uint64
	for at := 0; at < pageSize; at += wordSize {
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
