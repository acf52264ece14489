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
	"slices"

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
	return packPages(pack, file, func(size int64, add func(int64, []byte) error) error {
		return changes(file, base, size, func(number int64, page, _ []byte) error { return add(number, page) })
	})
}

// PackListed is Pack for a caller that knows, page by page, which differ.
func PackListed(pack io.Writer, file *os.File, listed []bool) (Index, error) {
	pages := sparse.NewPages(file)
	return packPages(pack, file, func(_ int64, add func(int64, []byte) error) error {
		for number, differs := range listed {
			if !differs {
				continue
			}
			page, err := pages.At(int64(number) * pageSize)
			if err == nil {
				err = add(int64(number), page)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// packPages writes the pages of a file that find adds, in rising order.
func packPages(pack io.Writer, file *os.File, find func(size int64, add func(number int64, page []byte) error) error) (Index, error) {
	info, err := file.Stat()
	if err != nil {
		return Index{}, err
	}
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
	if err != nil {
		return Index{}, err
	}
	// One chunk is compressed and written while the next is being found and hashed.
	found, free, written := make(chan gathered, 2), make(chan []byte, 8), make(chan error, 1)
	index := Index{Size: info.Size(), Chunks: []Chunk{}}
	go func() {
		var packed []byte
		var err error
		for g := range found {
			packed = encoder.EncodeAll(g.raw, packed[:0])
			index.Chunks = append(index.Chunks, Chunk{Pages: g.runs, Packed: int64(len(packed)), SHA256: g.hash})
			if _, err = pack.Write(packed); err != nil {
				break
			}
			free <- g.raw[:0]
		}
		written <- err
	}()
	var next gathered
	flush := func() error {
		next.hash = hash(next.raw)
		select {
		case found <- next:
		case err := <-written:
			written <- nil
			return err
		}
		select {
		case raw := <-free:
			next = gathered{raw: raw}
		default:
			next = gathered{}
		}
		return nil
	}
	err = find(info.Size(), func(number int64, page []byte) error {
		if next.add(number, page); len(next.raw) < chunkBytes {
			return nil
		}
		return flush()
	})
	if err == nil && len(next.raw) > 0 {
		err = flush()
	}
	close(found)
	err = errors.Join(err, <-written)
	return index, err
}

// gathered is a chunk before compression.
type gathered struct {
	runs [][2]int64
	raw  []byte
	hash string
}

func (g *gathered) add(number int64, page []byte) {
	if last := len(g.runs) - 1; last >= 0 && g.runs[last][0]+g.runs[last][1] == number {
		g.runs[last][1]++
	} else {
		g.runs = append(g.runs, [2]int64{number, 1})
	}
	g.raw = append(slices.Grow(g.raw, chunkBytes-len(g.raw)), page...)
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
