package chunks

import (
	"encoding/binary"
	"errors"
	"io"
)

// A page's difference from a model lists the little-endian 64-bit words that
// differ. Each has a uvarint, how many words it comes after the last (the page's
// first word is 1), and a varint, the word minus the model's. A 0 ends the list.

const wordSize = 8

func word(page []byte, at int) uint64 { return binary.LittleEndian.Uint64(page[at:]) }

func appendDifference(to, page, model []byte) []byte {
	last := -wordSize
	for at := 0; at < pageSize; at += wordSize {
		if d := word(page, at) - word(model, at); d != 0 {
			to, last = binary.AppendVarint(binary.AppendUvarint(to, uint64(at-last)/wordSize), int64(d)), at
		}
	}
	return append(to, 0)
}

func readDifference(from io.ByteReader, page, model []byte) error {
	copy(page, model)
	for at := -wordSize; ; {
		words, err := binary.ReadUvarint(from)
		if err != nil || words == 0 {
			return err
		}
		if words >= uint64(pageSize-at)/wordSize {
			return errors.New("a word lies beyond its page")
		}
		at += int(words) * wordSize
		d, err := binary.ReadVarint(from)
		if err != nil {
			return err
		}
		binary.LittleEndian.PutUint64(page[at:], word(page, at)+uint64(d))
	}
}
