package chdb

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"unsafe"
)

// ErrTooLarge marks a result that is larger than its Conn's MaxResult.
var ErrTooLarge = errors.New("the result is too large")

// Conn is one session, with its own settings. It is not safe for concurrent use.
type Conn struct {
	// MaxResult is the most bytes that Query returns, or 0 for no limit.
	MaxResult int

	library *Library
	handle  *uintptr
}

// Connect opens a session. Arguments are those of clickhouse-local: --path
// names the data folder, and --NAME=VALUE sets a setting for this session.
func (l *Library) Connect(args ...string) (*Conn, error) {
	var pins runtime.Pinner
	defer pins.Unpin()
	var argv []*byte
	for _, arg := range append([]string{"clickhouse"}, args...) {
		text := &append([]byte(arg), 0)[0]
		pins.Pin(text)
		argv = append(argv, text)
	}
	handle := l.connect(int32(len(argv)), &argv[0])
	if handle == nil || *handle == 0 {
		// The C interface gives no cause.
		return nil, fmt.Errorf("the ClickHouse engine did not start with %q", args)
	}
	return &Conn{library: l, handle: handle}, nil
}

// Query runs sql and returns its output in a ClickHouse format, unless sql names
// another. The data of an INSERT follows the statement in sql. An error holds
// ClickHouse's message, and the next Query's result may then start with output
// of the failed one: close the Conn instead.
func (c *Conn) Query(sql []byte, format string) ([]byte, error) {
	l := c.library
	return c.take(l.query(*c.handle, start(sql), uintptr(len(sql)), format, uintptr(len(format))))
}

// Insert runs an INSERT that has no FORMAT, on data in the given one. Binary data
// cannot follow the statement in Query, which takes a blank line for their end.
func (c *Conn) Insert(sql, format string, data []byte) error {
	l := c.library
	stream := l.insert(*c.handle, sql, uintptr(len(sql)), format, uintptr(len(format)))
	if stream == 0 {
		return errors.New("the ClickHouse engine began no insert")
	}
	defer l.destroyInsert(stream)
	if l.insertError(stream) != "" || l.insertAppend(stream, start(data), uintptr(len(data))) != 0 {
		return errors.New(cmp.Or(l.insertError(stream), "the ClickHouse engine took no data"))
	}
	_, err := c.take(l.insertDone(stream))
	return err
}

// take frees a result, and returns what it held.
func (c *Conn) take(result uintptr) ([]byte, error) {
	l := c.library
	if result == 0 {
		return nil, errors.New("the ClickHouse engine gave no result")
	}
	defer l.destroyResult(result)
	if message := l.resultError(result); message != "" {
		return nil, errors.New(message)
	}
	length := int(l.resultLength(result))
	if c.MaxResult > 0 && length > c.MaxResult {
		return nil, ErrTooLarge
	}
	return bytes.Clone(unsafe.Slice(l.resultBuffer(result), length)), nil
}

// analysis is the C interface's chdb_query_analysis_v1.
type analysis struct {
	size, statements uint32
	_                uint32 // flags
	class            uint32
}

// Classify parses sql without running it. statements is 0 if sql is empty or
// does not parse. readOnly is false for all that could change data, settings,
// the engine or a file, some of which the readonly setting lets through.
func (c *Conn) Classify(sql []byte) (statements int, readOnly bool) {
	const success, classReadOnly = 0, 0
	a := &analysis{size: uint32(unsafe.Sizeof(analysis{}))}
	if c.library.classify(*c.handle, start(sql), uintptr(len(sql)), nil, 0, a) != success {
		return 0, false
	}
	return int(a.statements), a.class == classReadOnly
}

// Close ends the session. It may be called again.
func (c *Conn) Close() {
	if c.handle != nil {
		c.library.closeConn(c.handle)
		c.handle = nil
	}
}

// start never gives C a null pointer.
func start(text []byte) *byte {
	if len(text) == 0 {
		return new(byte)
	}
	return &text[0]
}
