package qemu

import (
	"bytes"
	"io"
	"os"

	"amberlab/vmm/sparse"
)

// ramWriter writes those of the guest's pages that differ from a base.
type ramWriter struct {
	to   io.WriterAt
	base *sparse.Pages
	// written says, for each page of the guest, whether it has been.
	written []bool
	// run gathers neighbouring pages, from offset runAt, into one write.
	run   []byte
	runAt int64
}

// newRAMWriter takes a nil base for zeros.
func newRAMWriter(to io.WriterAt, size int64, base *os.File) *ramWriter {
	return &ramWriter{to: to, base: sparse.NewPages(base), written: make([]bool, size/sparse.PageSize)}
}

func (w *ramWriter) holds(offset int64) bool {
	return offset >= 0 && offset/sparse.PageSize < int64(len(w.written))
}

func (w *ramWriter) put(offset int64, page []byte) error {
	// A device may have changed a page back since it was first sent.
	if !w.written[offset/sparse.PageSize] {
		if was, err := w.base.At(offset); err != nil || bytes.Equal(page, was) {
			return err
		}
	}
	if offset != w.runAt+int64(len(w.run)) || len(w.run) >= 1<<20 {
		if err := w.flush(); err != nil {
			return err
		}
		w.runAt = offset
	}
	w.run, w.written[offset/sparse.PageSize] = append(w.run, page...), true
	return nil
}

func (w *ramWriter) flush() (err error) {
	if len(w.run) > 0 {
		_, err = w.to.WriteAt(w.run, w.runAt)
	}
	w.run = w.run[:0]
	return err
}
