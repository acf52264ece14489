package chaos_test

import (
	"bytes"
	"encoding/binary"
	"io"
	"math/rand/v2"

	"amberlab/envd/wire"
)

// turncoat is a link to envd that can turn hostile. The host then hears only
// garbage, while the guest and its workload run on. It still answers a new
// session's greeting, so that the garbage gets past that.
type turncoat struct {
	conn    io.ReadWriteCloser
	heard   *io.PipeReader
	writes  int
	greeted chan struct{}
}

func newTurncoat(conn io.ReadWriteCloser, turned <-chan struct{}, garbage []byte, struck func()) *turncoat {
	heard, say := io.Pipe()
	c := &turncoat{conn: conn, heard: heard, greeted: make(chan struct{})}
	go func() {
		buffer := make([]byte, 64<<10)
		for {
			n, err := conn.Read(buffer)
			if n > 0 && (!isClosed(c.greeted) || !isClosed(turned)) {
				_, _ = say.Write(buffer[:n]) // fails only once the host has hung up
			}
			if err != nil {
				say.CloseWithError(err)
				return
			}
		}
	}()
	go func() {
		<-c.greeted
		<-turned
		if n, _ := say.Write(garbage); n > 0 {
			struck()
		}
	}()
	return c
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (c *turncoat) Read(p []byte) (int, error) { return c.heard.Read(p) }

// Write knows the greeting to be over when the host goes on from it.
func (c *turncoat) Write(p []byte) (int, error) {
	if c.writes++; c.writes == 2 {
		close(c.greeted)
	}
	return c.conn.Write(p)
}

func (c *turncoat) Close() error {
	_ = c.heard.Close()
	return c.conn.Close()
}

// garbage is noise, or noise in sound wrappings, which reaches the deeper parsers.
func garbage(t trial) []byte {
	var seed [32]byte
	binary.LittleEndian.PutUint64(seed[:], t.Seed)
	source := rand.NewChaCha8(seed)
	random := rand.New(source)
	noise := func(most int) []byte {
		p := make([]byte, 1+random.IntN(most))
		_, _ = source.Read(p) // documented never to fail
		return p
	}
	depth := t.Seed % 3
	if depth == 0 || t.Stage == atRestore {
		return append(noise(64<<10), noise(64<<10)...)
	}
	var all []byte
	for range 4 {
		// The host's streams have odd numbers.
		for stream := uint32(1); stream < 200; stream += 2 {
			body := noise(500)
			if depth == 2 {
				var frame bytes.Buffer
				_ = wire.WriteFrame(&frame, wire.FrameType(1+random.IntN(int(wire.FrameSynced))), body)
				body = frame.Bytes()
			}
			all = binary.BigEndian.AppendUint32(append(all, 0, 0, 0, 0), stream) // a yamux header for data
			all = append(binary.BigEndian.AppendUint32(all, uint32(len(body))), body...)
		}
	}
	return all
}
