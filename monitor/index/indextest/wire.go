package indextest

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	chproto "github.com/ClickHouse/ch-go/proto"
	"github.com/ClickHouse/clickhouse-go/v2/lib/column"
	"github.com/ClickHouse/clickhouse-go/v2/lib/proto"
)

// revision is the version of the native protocol that clickhouse-go speaks.
const revision = proto.DBMS_TCP_PROTOCOL_VERSION

// block is rows, with each column in the bytes that its maker wrote. A block on
// the wire differs from one in the format Native only by a header, and by one
// byte before each column.
type block struct {
	rows    uint64
	columns []rawColumn
}

type rawColumn struct {
	name, kind string
	data       []byte
}

func (b block) encode(out *chproto.Buffer, onWire bool) {
	out.PutUVarInt(uint64(len(b.columns)))
	out.PutUVarInt(b.rows)
	for _, c := range b.columns {
		out.PutString(c.name)
		if out.PutString(c.kind); onWire {
			out.PutBool(false) // no custom serialisation
		}
		out.PutRaw(c.data)
	}
}

func (b block) native() []byte {
	var out chproto.Buffer
	b.encode(&out, false)
	return out.Buf
}

// splitter finds the ends of columns by having the driver decode them.
type splitter struct {
	*chproto.Reader
	ahead *bufio.Reader
	// seen holds all that has been read from the source and not yet taken.
	seen bytes.Buffer
}

func newSplitter(source io.Reader) *splitter {
	s := new(splitter)
	// The driver's reader adopts a buffer that is as large as its own.
	s.ahead = bufio.NewReaderSize(io.TeeReader(source, &s.seen), 1<<20)
	s.Reader = chproto.NewReader(s.ahead)
	return s
}

// take returns what has been decoded since the last call.
func (s *splitter) take() []byte { return bytes.Clone(s.seen.Next(s.seen.Len() - s.ahead.Buffered())) }

func (s *splitter) block(onWire bool) (b block, err error) {
	count, err1 := s.UVarInt()
	b.rows, err = s.UVarInt()
	for err = errors.Join(err1, err); err == nil && count > 0; count-- {
		var c rawColumn
		c.name, err1 = s.Str()
		if c.kind, err = s.Str(); onWire && err == nil {
			_, err = s.Bool()
		}
		if s.take(); errors.Join(err1, err) == nil && b.rows > 0 {
			err = s.skip(c.kind, int(b.rows))
		}
		c.data = s.take()
		b.columns = append(b.columns, c)
	}
	return b, err
}

func (s *splitter) skip(kind string, rows int) error {
	c, err := column.Type(kind).Column("", &column.ServerContext{Revision: revision, VersionMajor: 26, Timezone: time.UTC})
	if err != nil {
		return err
	}
	if prefixed, ok := c.(column.CustomSerialization); ok {
		if err := prefixed.ReadStatePrefix(s.Reader); err != nil {
			return err
		}
	}
	return c.Decode(s.Reader, rows)
}

// wire is a server's end of a connection.
type wire struct {
	*splitter
	conn net.Conn
	out  chproto.Buffer
}

func newWire(conn net.Conn) *wire { return &wire{splitter: newSplitter(conn), conn: conn} }

// packet sends one, with whatever is in w.out as its body.
func (w *wire) packet(kind byte) error {
	defer w.out.Reset()
	_, err := (&net.Buffers{{kind}, w.out.Buf}).WriteTo(w.conn)
	return err
}

func (w *wire) hello() error {
	w.out.PutString("ClickHouse")
	for _, n := range []uint64{26, 7, revision} {
		w.out.PutUVarInt(n)
	}
	w.out.PutString("UTC")
	w.out.PutString("stand-in")
	w.out.PutUVarInt(0)
	if err := w.packet(proto.ServerHello); err != nil {
		return err
	}
	_, err := w.Str() // the client's quota key
	return err
}

func (w *wire) exception(code int, message string) error {
	w.out.PutInt32(int32(code))
	for _, text := range []string{"DB::Exception", message, ""} {
		w.out.PutString(text)
	}
	w.out.PutBool(false)
	return w.packet(proto.ServerException)
}

func (w *wire) readData() (block, error) {
	if packet, err := w.UVarInt(); err != nil || packet != proto.ClientData {
		return block{}, errors.Join(fmt.Errorf("packet %d in place of data", packet), err)
	}
	_, err := w.Str()
	if err := errors.Join(err, new(chproto.BlockInfo).Decode(w.Reader)); err != nil {
		return block{}, err
	}
	return w.block(true)
}

func (w *wire) sendData(b block) error {
	w.out.PutString("")
	chproto.BlockInfo{BucketNum: -1}.Encode(&w.out)
	b.encode(&w.out, true)
	return w.packet(proto.ServerData)
}

// sendResult sends the blocks in native, after one that has only their columns' names and types.
func (w *wire) sendResult(native []byte) error {
	for s, first := newSplitter(bytes.NewReader(native)), true; ; first = false {
		if _, err := s.ahead.Peek(1); errors.Is(err, io.EOF) {
			return nil
		}
		b, err := s.block(false)
		if err == nil && first {
			var header block
			for _, c := range b.columns {
				header.columns = append(header.columns, rawColumn{name: c.name, kind: c.kind})
			}
			err = w.sendData(header)
		}
		if err == nil {
			err = w.sendData(b)
		}
		if err != nil {
			return err
		}
	}
}
