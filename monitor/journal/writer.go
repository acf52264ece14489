package journal

import (
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"amberlab/monitor/event"
)

// Writer appends to a journal. It is not safe for concurrent use.
type Writer struct {
	file    *os.File
	end     Position
	sources map[event.Source]uint64
	// allocated is the offset up to which KeepAhead has had blocks.
	allocated int64
	// Times are epoch plus monotonic time since opened, so that a step of the
	// host's clock cannot reorder them.
	epoch, opened time.Time
}

// Create starts a journal at path, which must not exist.
func Create(path string) (*Writer, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return nil, err
	}
	if _, err := file.WriteString(header); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return newWriter(file, afterHeader()), nil
}

// Resume opens a journal whose writer died, to append after its last whole
// record. It drops a torn last line, and refuses a journal with other damage.
func Resume(path string) (*Writer, error) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	w := newWriter(file, Position{})
	r := NewReader(file, Position{})
	for {
		e, err := r.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, errors.Join(err, file.Close())
		}
		w.sources[e.Source] = e.SourceSeq
		if e.Time.After(w.epoch) {
			w.epoch = e.Time
		}
	}
	if w.end = r.Position(); w.end.Offset == 0 {
		w.end = afterHeader()
		_, err = file.WriteAt([]byte(header), 0)
	}
	if err = errors.Join(err, file.Truncate(w.end.Offset)); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return w, nil
}

func newWriter(file *os.File, end Position) *Writer {
	now := time.Now()
	return &Writer{file: file, end: end, sources: map[event.Source]uint64{}, epoch: now.UTC(), opened: now}
}

// Append sets e's Seq, SourceSeq and Time, and writes it. The record then
// outlives this process; it outlives a power cut after Sync. If Append fails,
// the journal is as it was, and e is still stamped so that it can be judged.
func (w *Writer) Append(e *event.Event) error {
	e.Seq = w.end.Seq + 1
	e.SourceSeq = w.sources[e.Source] + 1
	e.Time = w.epoch.Add(time.Since(w.opened))
	body, err := json.Marshal(e)
	if err != nil {
		return fmt.Errorf("encode %s event: %w", e.Kind, err)
	}
	var salt [saltBytes]byte
	_, _ = rand.Read(salt[:]) // documented never to fail
	chain, err := link(w.end.Chain, digestOf(salt[:], body))
	if err != nil {
		return err
	}
	line := make([]byte, 0, len(body)+160)
	line = hex.AppendEncode(append(line, beforeSalt...), salt[:])
	line = append(append(line, beforeChain...), chain...)
	line = append(append(append(line, beforeEvent...), body...), afterEvent...)
	if len(line) > maxLine {
		return fmt.Errorf("%s event of %d bytes is too large for the journal", e.Kind, len(line))
	}
	if _, err := w.file.WriteAt(line, w.end.Offset); err != nil {
		w.allocated = 0
		return errors.Join(err, w.file.Truncate(w.end.Offset))
	}
	w.end = Position{Offset: w.end.Offset + int64(len(line)), Seq: e.Seq, Chain: chain}
	w.sources[e.Source] = e.SourceSeq
	return nil
}

// KeepAhead holds at least size bytes of the disk for later records, where the file
// system can. So it fails for a full disk while there is still room to record the end.
func (w *Writer) KeepAhead(size int64) error {
	if w.allocated-w.end.Offset >= size {
		return nil
	}
	if err := allocate(w.file, w.end.Offset, 2*size); err != nil && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	w.allocated = w.end.Offset + 2*size
	return nil
}

// Position returns the journal's end.
func (w *Writer) Position() Position { return w.end }

// Sync puts all records on disk. It may be called while another goroutine appends.
func (w *Writer) Sync() error { return w.file.Sync() }

// Close syncs and closes the journal. It may be called again.
func (w *Writer) Close() error {
	if w.allocated > w.end.Offset {
		_ = w.file.Truncate(w.end.Offset) // it only gives back the blocks past the end
	}
	err := errors.Join(w.file.Sync(), w.file.Close())
	if errors.Is(err, os.ErrClosed) {
		return nil
	}
	return err
}
