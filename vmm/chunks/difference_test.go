package chunks

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"

	"amberlab/vmm/sparse"
)

func TestDifferenceGivesThePageBack(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	model, other := make([]byte, pageSize), make([]byte, pageSize)
	_, _ = random.Read(model)
	_, _ = random.Read(other)
	ends := slices.Clone(model)
	ends[0]++
	ends[pageSize-1]--
	for name, page := range map[string][]byte{"same": model, "other": other, "first_and_last_word": ends} {
		got := make([]byte, pageSize)
		if err := readDifference(bytes.NewReader(appendDifference(nil, page, model)), got, model); err != nil || !bytes.Equal(got, page) {
			t.Errorf("%s came back changed, with %v", name, err)
		}
	}
}

func TestDifferenceStaysInItsPage(t *testing.T) {
	for _, words := range []uint64{pageSize/wordSize + 1, 1 << 61, 1<<64 - 1} {
		list := append(binary.AppendUvarint(nil, words), 2, 0)
		if readDifference(bytes.NewReader(list), make([]byte, pageSize), sparse.Zeros()) == nil {
			t.Errorf("took word %d", words)
		}
	}
}
