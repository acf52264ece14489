// Package chunks stores a file as its difference from a base file: the pages
// that differ, in compressed and hashed chunks.
//
// The chunks lie end to end in a pack, each a zstd frame. An Index, which the
// caller stores, says which pages each holds. It is a stored format, and is
// checked as untrusted input. So is a Delta, in which a Series stores each of
// many versions of one file.
package chunks

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/klauspost/compress/zstd"

	"amberlab/vmm/sparse"
)

const (
	pageSize   = sparse.PageSize
	chunkBytes = 256 * pageSize
)

// Index describes a pack.
type Index struct {
	// Size is the length of the whole file.
	Size   int64   `json:"size"`
	Chunks []Chunk `json:"chunks"`
}

// Chunk is up to 1 MiB of pages.
type Chunk struct {
	// Pages lists runs of 4 KiB pages as [first, count]. A short last page is
	// padded with zeros.
	Pages [][2]int64 `json:"pages"`
	// Packed is the chunk's length in the pack.
	Packed int64 `json:"packed"`
	// SHA256 is the hash of the pages before compression.
	SHA256 string `json:"sha256"`
}

// Pack writes the pages in which file differs from base. A nil base is all zeros.
func Pack(pack io.Writer, file, base *os.File) (Index, error) {
	info, err := file.Stat()
	if err != nil {
		return Index{}, err
	}
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
	if err != nil {
		return Index{}, err
	}
	p := packer{out: pack, encoder: encoder, index: Index{Size: info.Size(), Chunks: []Chunk{}}}
	err = changes(file, base, info.Size(), func(number int64, page, _ []byte) error { return p.add(number, page) })
	if err == nil {
		err = p.flush()
	}
	return p.index, err
}

type packer struct {
	out         io.Writer
	encoder     *zstd.Encoder
	index       Index
	runs        [][2]int64
	raw, packed []byte
}

func (p *packer) add(number int64, page []byte) error {
	if last := len(p.runs) - 1; last >= 0 && p.runs[last][0]+p.runs[last][1] == number {
		p.runs[last][1]++
	} else {
		p.runs = append(p.runs, [2]int64{number, 1})
	}
	if p.raw = append(p.raw, page...); len(p.raw) < chunkBytes {
		return nil
	}
	return p.flush()
}

func (p *packer) flush() error {
	if len(p.raw) == 0 {
		return nil
	}
	p.packed = p.encoder.EncodeAll(p.raw, p.packed[:0])
	p.index.Chunks = append(p.index.Chunks, Chunk{Pages: p.runs, Packed: int64(len(p.packed)), SHA256: hash(p.raw)})
	p.runs, p.raw = nil, p.raw[:0]
	_, err := p.out.Write(p.packed)
	return err
}

// Apply turns file, which must be a copy of the base, into the packed file.
func Apply(file *os.File, pack io.Reader, index Index) error {
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(chunkBytes*2), zstd.WithDecoderConcurrency(1))
	if err != nil {
		return err
	}
	defer decoder.Close()
	var raw []byte
	packed := make([]byte, 2*chunkBytes)
	pages := (index.Size + pageSize - 1) / pageSize
	for n, chunk := range index.Chunks {
		damaged := func(how string) error { return fmt.Errorf("chunk %d is damaged: %s", n, how) }
		if chunk.Packed < 0 || chunk.Packed > int64(len(packed)) {
			return damaged("its length is impossible")
		}
		if _, err := io.ReadFull(pack, packed[:chunk.Packed]); err != nil {
			return damaged(err.Error())
		}
		if raw, err = decoder.DecodeAll(packed[:chunk.Packed], raw[:0]); err != nil {
			return damaged(err.Error())
		}
		if hash(raw) != chunk.SHA256 {
			return damaged("its hash differs")
		}
		rest := raw
		for _, run := range chunk.Pages {
			first, count := run[0], run[1]
			if first < 0 || count < 1 || count > int64(len(rest))/pageSize || first > pages-count {
				return damaged("it lists pages that it cannot hold")
			}
			if _, err := file.WriteAt(rest[:count*pageSize], first*pageSize); err != nil {
				return err
			}
			rest = rest[count*pageSize:]
		}
		if len(rest) > 0 {
			return damaged("it holds pages that it does not list")
		}
	}
	if index.Size < 0 {
		return errors.New("the index gives a negative size")
	}
	return file.Truncate(index.Size)
}

func hash(raw []byte) string {
	sum := sha256.Sum256(raw)
	return hex.EncodeToString(sum[:])
}
