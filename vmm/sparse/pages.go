package sparse

import (
	"errors"
	"math"
	"os"

	"golang.org/x/sys/unix"
)

// ahead is small enough that what is read is still in the processor's cache when it is used.
const ahead = 32 * PageSize

// Pages reads single pages of a file. It is quick when they come in order, and a
// hole then costs nothing.
type Pages struct {
	file *os.File
	// The file is zeros from start to data, and buffer from there to end.
	start, data, end int64
	buffer           []byte
}

// NewPages reads a file that does not change. A nil one is all zeros.
func NewPages(file *os.File) *Pages {
	if file == nil {
		return &Pages{data: math.MaxInt64, end: math.MaxInt64}
	}
	return &Pages{file: file, buffer: make([]byte, ahead)}
}

// Zeros returns a page that must not be changed.
func Zeros() []byte { return zeros[:] }

// At returns the page that starts at offset. It holds until the next call, and must
// not be changed.
func (p *Pages) At(offset int64) ([]byte, error) {
	if offset < p.start || offset >= p.end {
		if err := p.move(offset); err != nil {
			return nil, err
		}
	}
	if offset < p.data {
		return Zeros(), nil
	}
	return p.buffer[offset-p.data:][:PageSize], nil
}

func (p *Pages) move(offset int64) error {
	p.start, p.end = offset, offset
	data, err := p.file.Seek(offset, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) {
		p.data, p.end = math.MaxInt64, math.MaxInt64
		return nil
	} else if err != nil {
		return err
	}
	p.data = data &^ (PageSize - 1)
	if err = ReadAt(p.file, p.buffer, p.data); err == nil {
		p.end = p.data + ahead
	}
	return err
}
