package wire

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/hashicorp/yamux"
)

// A serial port has no connections, and a restored guest may be halfway
// through reading or writing anything. So the host sends packets,
//
//	type, length (2 bytes), payload, packetEnd
//
// and opens a session with enough zeros to finish any packet, then a hello
// that holds a random nonce. The guest skips zeros between packets, and drops
// a packet that zeros finished. It answers with the nonce and its Version, and
// from there on writes plain bytes; the host skips all before the nonce.
const (
	packetHello = 1
	packetData  = 2
	packetEnd   = 0xa5
	maxPayload  = 8 << 10
	nonceSize   = 16
)

// Open starts a session from the host's side, and ends any earlier one. It
// blocks until the guest answers or conn is closed. The session owns conn.
func Open(conn io.ReadWriteCloser) (*yamux.Session, error) {
	nonce := make([]byte, nonceSize)
	_, _ = rand.Read(nonce) // documented never to fail
	// The guest may be stuck in a write, so read while this is on its way.
	sent := make(chan error, 1)
	go func() {
		_, err := conn.Write(appendPacket(make([]byte, maxPayload+3), packetHello, nonce))
		sent <- err
	}()
	r := bufio.NewReaderSize(conn, 64<<10)
	if err := skipPast(r, nonce); err != nil {
		return nil, err
	}
	version, err := r.ReadByte()
	if err != nil {
		return nil, err
	}
	if version != Version {
		return nil, fmt.Errorf("the guest speaks protocol %d and this program %d (use the amberlab that made the machine)", version, Version)
	}
	if err := <-sent; err != nil {
		return nil, err
	}
	return yamux.Client(&hostEnd{&screen{from: r}, conn}, muxConfig())
}

func skipPast(r *bufio.Reader, mark []byte) error {
	for {
		if _, err := r.Peek(len(mark)); err != nil {
			return err
		}
		seen, _ := r.Peek(r.Buffered())
		if at := bytes.Index(seen, mark); at >= 0 {
			_, err := r.Discard(at + len(mark))
			return err
		}
		if _, err := r.Discard(len(seen) - len(mark) + 1); err != nil {
			return err
		}
	}
}

func appendPacket(to []byte, kind byte, payload []byte) []byte {
	to = binary.BigEndian.AppendUint16(append(to, kind), uint16(len(payload)))
	return append(append(to, payload...), packetEnd)
}

type hostEnd struct {
	io.Reader
	conn io.WriteCloser
}

func (h *hostEnd) Close() error { return h.conn.Close() }

func (h *hostEnd) Write(p []byte) (int, error) {
	packets := make([]byte, 0, len(p)+4*(len(p)/maxPayload+1))
	for rest := p; len(rest) > 0; {
		n := min(len(rest), maxPayload)
		packets, rest = appendPacket(packets, packetData, rest[:n]), rest[n:]
	}
	if _, err := h.conn.Write(packets); err != nil {
		return 0, err
	}
	return len(p), nil
}

// Serve runs the guest's side of a link until reading conn fails. It calls
// detached whenever the host may have gone or changed, at the first sign of
// it, and starts serve in a goroutine for each session.
func Serve(conn io.ReadWriter, detached func(), serve func(*yamux.Session)) error {
	out := &output{conn: conn}
	r := bufio.NewReaderSize(conn, 64<<10)
	packet := make([]byte, maxPayload+1)
	var session *io.PipeWriter
	end := func() {
		if session != nil {
			detached()
			_ = session.Close()
			session = nil
		}
	}
	defer end()
	for {
		kind, payload, err := readPacket(r, packet)
		switch {
		case err != nil:
			return err
		case kind == packetData && session != nil:
			_, _ = session.Write(payload) // fails only if the session has ended
		case kind == packetHello && len(payload) == nonceSize:
			end()
			current := &guestEnd{out: out}
			current.PipeReader, session = io.Pipe()
			if err := out.handOver(current, append(payload, Version)); err != nil {
				return err
			}
			mux, err := yamux.Server(current, muxConfig())
			if err != nil {
				return err
			}
			go serve(mux)
		default:
			end()
		}
	}
}

// readPacket returns kind 0 for zeros and for a packet that is not whole.
func readPacket(r *bufio.Reader, buffer []byte) (kind byte, payload []byte, err error) {
	if kind, err = r.ReadByte(); err != nil {
		return 0, nil, err
	}
	if kind != packetHello && kind != packetData {
		rest, _ := r.Peek(r.Buffered())
		_, err = r.Discard(len(rest) - len(bytes.TrimLeft(rest, "\x00")))
		return 0, nil, err
	}
	if _, err := io.ReadFull(r, buffer[:2]); err != nil {
		return 0, nil, err
	}
	size := int(binary.BigEndian.Uint16(buffer))
	if size > maxPayload {
		return 0, nil, nil
	}
	if _, err := io.ReadFull(r, buffer[:size+1]); err != nil || buffer[size] != packetEnd {
		return 0, nil, err
	}
	return kind, buffer[:size], nil
}

// output lets only the newest session write.
type output struct {
	mu    sync.Mutex
	conn  io.Writer
	owner *guestEnd
}

func (o *output) handOver(to *guestEnd, greeting []byte) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.owner = to
	_, err := o.conn.Write(greeting)
	return err
}

type guestEnd struct {
	*io.PipeReader
	out *output
	// header is that of a data frame, whose body comes with the next write.
	header []byte
}

// Write joins a frame's header to its body, since each write wakes the guest
// again when it completes. yamux writes from one goroutine, and each in one piece.
func (g *guestEnd) Write(p []byte) (int, error) {
	g.out.mu.Lock()
	defer g.out.mu.Unlock()
	if g.out.owner != g {
		return 0, errors.New("a newer session has the link")
	}
	if len(g.header) == 0 && len(p) == muxHeaderSize && bodySize(p) > 0 {
		g.header = append(g.header, p...)
		return len(p), nil
	}
	frame := append(g.header, p...) //nolint:gocritic // the next line keeps the buffer
	g.header = frame[:0]
	if _, err := g.out.conn.Write(frame); err != nil {
		return 0, err
	}
	return len(p), nil
}

// muxConfig turns off yamux's own deadlines: a paused guest is not a dead one,
// and the host gives each call a deadline of its own.
func muxConfig() *yamux.Config {
	c := yamux.DefaultConfig()
	c.EnableKeepAlive = false
	c.ConnectionWriteTimeout = 24 * time.Hour
	c.StreamOpenTimeout = 0
	c.AcceptBacklog = 32
	c.LogOutput = io.Discard
	return c
}
