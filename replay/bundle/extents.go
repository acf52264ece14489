package bundle

import (
	"encoding/binary"
	"errors"
	"io"
	"os"

	"amberlab/vmm/sparse"
)

// A file without its holes is its size, and then extents in order. Each is an
// offset, a length and that many bytes. Numbers are 8 bytes, big-endian.
type extent struct{ Offset, Length int64 }

const (
	// maxExtent is what sparse.Scan gives at most.
	maxExtent = 1 << 20
	// maxSparse bounds a file's size with its holes, which take no room.
	maxSparse = 4 << 40
)

var errExtents = errors.New("its extents do not make a file")

func (w writer) addExtents(name string, file *os.File, size int64) error {
	// A tar header gives the length first, so the file is read twice.
	var all []extent
	stored, buffer := int64(binary.Size(size)), make([]byte, maxExtent)
	err := sparse.Scan(size, []*os.File{file}, func(offset int64, length int) error {
		err := errors.Join(w.ctx.Err(), sparse.ReadAt(file, buffer[:length], offset))
		eachRun(buffer[:length], func(start, end int) {
			all = append(all, extent{offset + int64(start), int64(end - start)})
			stored += int64(binary.Size(extent{}) + end - start)
		})
		return err
	})
	if err != nil {
		return err
	}
	if err := errors.Join(w.begin(name+extentsSuffix, stored), binary.Write(w, binary.BigEndian, size)); err != nil {
		return err
	}
	for _, e := range all {
		if err := errors.Join(w.ctx.Err(), binary.Write(w, binary.BigEndian, e), sparse.ReadAt(file, buffer[:e.Length], e.Offset)); err != nil {
			return err
		}
		if _, err := w.Write(buffer[:e.Length]); err != nil {
			return err
		}
	}
	return nil
}

// eachRun calls visit with the bounds of each run of pages that are not zeros.
func eachRun(data []byte, visit func(start, end int)) {
	start := 0
	for at := 0; start < len(data); at += sparse.PageSize {
		if at < len(data) && !sparse.IsZero(data[at:min(at+sparse.PageSize, len(data))]) {
			continue
		}
		if end := min(at, len(data)); end > start {
			visit(start, end)
		}
		start = at + sparse.PageSize
	}
}

// expand takes only whole pages, so that a byte in the bundle cannot cost a block on disk.
func expand(to *os.File, from io.Reader) error {
	var size, end int64
	if err := binary.Read(from, binary.BigEndian, &size); err != nil || size < 0 || size > maxSparse {
		return errors.Join(errExtents, err)
	}
	for buffer := make([]byte, maxExtent); ; {
		var e extent
		if err := binary.Read(from, binary.BigEndian, &e); errors.Is(err, io.EOF) {
			return to.Truncate(size)
		} else if err != nil {
			return err
		}
		if e.Offset < end || e.Offset > size || e.Offset%sparse.PageSize != 0 || e.Length < 1 || e.Length > min(maxExtent, size-e.Offset) {
			return errExtents
		}
		if end = e.Offset + e.Length; end%sparse.PageSize != 0 && end != size {
			return errExtents
		}
		if _, err := io.ReadFull(from, buffer[:e.Length]); err != nil {
			return errors.Join(errExtents, err)
		}
		if _, err := to.WriteAt(buffer[:e.Length], e.Offset); err != nil {
			return err
		}
	}
}
