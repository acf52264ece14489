package journal

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"os"

	"amberlab/monitor/event"
)

// ErrDamaged marks a journal that is not as its Writer left it.
var ErrDamaged = errors.New("journal is damaged")

// Reader reads a journal in order and checks the chain as it goes.
type Reader struct {
	file io.ReaderAt
	buf  *bufio.Reader
	at   Position
	// last is the record of the event that Next returned, until Next is called again.
	last     record
	lastLine []byte
	decoder  decoder
}

// NewReader reads file from a Position that an earlier Reader gave, or from
// the start if that is zero. The caller closes file.
func NewReader(file io.ReaderAt, from Position) *Reader {
	r := &Reader{file: file, buf: bufio.NewReaderSize(nil, 64<<10), at: from}
	r.rewind()
	return r
}

// Position returns the place after the last event that Next returned.
func (r *Reader) Position() Position { return r.at }

// Next returns the next event. It returns io.EOF after the last whole record,
// and can be called again once the Writer has added more.
func (r *Reader) Next() (event.Event, error) {
	e, err := r.next()
	if err != nil {
		// What was read ahead may be out of date: the file may have grown, or
		// Resume may have replaced a torn tail. Only a fresh look counts.
		r.rewind()
		if e, err = r.next(); err != nil {
			r.rewind()
		}
	}
	return e, err
}

func (r *Reader) rewind() {
	r.buf.Reset(io.NewSectionReader(r.file, r.at.Offset, math.MaxInt64-r.at.Offset))
}

func (r *Reader) next() (event.Event, error) {
	var e event.Event
	line, err := r.line()
	if r.at.Offset == 0 && errors.Is(err, io.EOF) && !tornHeader(line) {
		err = nil // some other file, which Resume must not overwrite
	}
	if err != nil {
		return e, err
	}
	if r.at.Offset == 0 {
		if string(line) != header {
			return e, fmt.Errorf("%w, or from a newer amberlab: it starts with %.80q", ErrDamaged, line)
		}
		r.at = afterHeader()
		return r.next()
	}
	record, ok := parseRecord(line)
	if !ok {
		return e, r.damaged("is not a record")
	}
	if !record.follows(r.at.Chain) {
		return e, r.damaged("does not match the hash chain")
	}
	if e, err = r.decoder.decode(record.body); err != nil || e.Seq != r.at.Seq+1 {
		return event.Event{}, r.damaged("is not the next event")
	}
	r.at = Position{Offset: r.at.Offset + int64(len(line)), Seq: e.Seq, Chain: record.chain}
	r.last, r.lastLine = record, line
	return e, nil
}

// tornHeader allows for the zeros that a power cut can leave at a file's end.
func tornHeader(line []byte) bool {
	return bytes.HasPrefix([]byte(header), bytes.TrimRight(line, "\x00"))
}

func (r *Reader) line() ([]byte, error) {
	var line []byte
	for len(line) <= maxLine {
		part, err := r.buf.ReadSlice('\n')
		if line == nil && err == nil {
			return part, nil // it lasts until the next read
		}
		line = append(line, part...)
		if !errors.Is(err, bufio.ErrBufferFull) {
			return line, err
		}
	}
	return nil, r.damaged("is too long")
}

func (r *Reader) damaged(how string) error {
	return fmt.Errorf("%w: event %d %s", ErrDamaged, r.at.Seq+1, how)
}

// Walk calls visit with each whole event of the journal at path, and returns
// the position after the last.
func Walk(path string, visit func(event.Event) error) (Position, error) {
	file, err := os.Open(path)
	if err != nil {
		return Position{}, err
	}
	defer file.Close()
	r := NewReader(file, Position{})
	for {
		e, err := r.Next()
		if errors.Is(err, io.EOF) {
			return r.Position(), nil
		}
		if err != nil {
			return r.Position(), fmt.Errorf("read %s: %w", path, err)
		}
		if err := visit(e); err != nil {
			return r.Position(), err
		}
	}
}
