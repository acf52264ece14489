package chunks

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/klauspost/compress/zstd"

	"amberlab/vmm/sparse"
)

// A delta is one zstd stream with a record for each changed page, in order:
//
//	pages skipped since the last record, model, the page's difference from its model
//
// The first two are uvarints. The models are these.
const (
	modelNone    = iota // the page follows as it is
	modelSelf           // the page as it was
	modelEarlier        // plus N: the page of the record N before the last, in this delta or an earlier one

	deltaWindow = 8 << 20
)

// Delta describes one version of a file, as its difference from the last.
type Delta struct {
	// Size is the length of the whole file, and Pages counts those that changed.
	Size  int64 `json:"size"`
	Pages int64 `json:"pages"`
	// SHA256 is the hash of the changed pages as they are in the file.
	SHA256 string `json:"sha256"`
}

// Series stores the versions of one file. A page that has changed is mostly
// much like its old self, or like one that an earlier process left elsewhere,
// so only its difference from the closest of those is kept.
type Series struct {
	last  *os.File
	alike alike
}

// NewSeries starts from the content of last, which it keeps up to date.
func NewSeries(last *os.File) *Series { return &Series{last: last} }

// Add writes the next version's delta. After an error the series is of no use.
func (s *Series) Add(out io.Writer, file *os.File) (Delta, error) {
	info, err := file.Stat()
	if err != nil {
		return Delta{}, err
	}
	encoder, err := zstd.NewWriter(out, zstd.WithEncoderLevel(zstd.SpeedBetterCompression), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(deltaWindow))
	if err != nil {
		return Delta{}, err
	}
	delta, sum := Delta{Size: info.Size()}, sha256.New()
	var next int64
	var record, difference []byte
	err = changes(file, s.last, delta.Size, func(number int64, page, was []byte) error {
		model, like := s.alike.closest(page, was)
		difference = appendDifference(difference[:0], page, like)
		content := difference
		if model == modelNone || len(difference) >= pageSize {
			model, content = modelNone, page
		}
		record = append(binary.AppendUvarint(binary.AppendUvarint(record[:0], uint64(number-next)), model), content...)
		next, delta.Pages = number+1, delta.Pages+1
		sum.Write(page)
		s.alike.add(page)
		if _, err := encoder.Write(record); err != nil {
			return err
		}
		_, err := s.last.WriteAt(page, number*pageSize)
		return err
	})
	delta.SHA256 = hex.EncodeToString(sum.Sum(nil))
	return delta, errors.Join(err, encoder.Close(), s.last.Truncate(delta.Size))
}

// changes visits, in order, each page below size in which file differs from
// base. A nil base is all zeros.
func changes(file, base *os.File, size int64, visit func(number int64, page, was []byte) error) error {
	files := []*os.File{file}
	if base != nil {
		files = append(files, base)
	}
	now, was := make([]byte, chunkBytes), make([]byte, chunkBytes)
	return sparse.Scan(size, files, func(offset int64, length int) error {
		length = (length + pageSize - 1) &^ (pageSize - 1)
		if err := sparse.ReadAt(file, now[:length], offset); err != nil {
			return err
		}
		if base != nil {
			if err := sparse.ReadAt(base, was[:length], offset); err != nil {
				return err
			}
		}
		for at := 0; at < length; at += pageSize {
			if page, old := now[at:at+pageSize], was[at:at+pageSize]; !bytes.Equal(page, old) {
				if err := visit((offset+int64(at))/pageSize, page, old); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// Advance turns the file into its next version, given what Add made of that. A
// series is either written or read, and from its start.
func (s *Series) Advance(in io.Reader, delta Delta) error {
	file := s.last
	damaged := func(how any) error { return fmt.Errorf("the delta is damaged: %v", how) }
	if delta.Size < 0 {
		return damaged("its size is negative")
	}
	decoder, err := zstd.NewReader(in, zstd.WithDecoderMaxWindow(deltaWindow), zstd.WithDecoderConcurrency(1))
	if err != nil {
		return err
	}
	defer decoder.Close()
	r, sum := bufio.NewReader(decoder), sha256.New()
	page, was := make([]byte, pageSize), make([]byte, pageSize)
	pages, next := (uint64(delta.Size)+pageSize-1)/pageSize, uint64(0)
	for range delta.Pages {
		skipped, skippedErr := binary.ReadUvarint(r)
		model, modelErr := binary.ReadUvarint(r)
		if skippedErr != nil || modelErr != nil {
			return damaged("it cannot be read to its last page")
		}
		if skipped >= pages-next {
			return damaged("it names a page that the file cannot have")
		}
		number, like := next+skipped, sparse.Zeros()
		var err error
		if next = number + 1; model == modelSelf {
			like, err = was, sparse.ReadAt(file, was, int64(number)*pageSize)
		} else if model != modelNone {
			like = s.alike.page(model - modelEarlier)
		}
		if err != nil {
			return err
		} else if like == nil {
			return damaged("it names a model that there is not")
		}
		if model == modelNone {
			_, err = io.ReadFull(r, page)
		} else {
			err = readDifference(r, page, like)
		}
		if err != nil {
			return damaged("it cannot be read to its last page")
		}
		sum.Write(page)
		s.alike.add(page)
		if _, err := file.WriteAt(page, int64(number)*pageSize); err != nil {
			return err
		}
	}
	if hex.EncodeToString(sum.Sum(nil)) != delta.SHA256 {
		return damaged("its hash differs")
	}
	return file.Truncate(delta.Size)
}
