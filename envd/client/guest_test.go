package client

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/yamux"

	"amberlab/envd/wire"
)

// patience bounds every wait that should end by itself.
const patience = 30 * time.Second

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

// fakeGuest is the far end of a link that has no buffer.
type fakeGuest struct {
	net.Conn
	deaf atomic.Bool
	over <-chan struct{}
}

// Read stalls for the rest of the test once the guest is deaf.
func (g *fakeGuest) Read(p []byte) (int, error) {
	n, err := g.Conn.Read(p)
	if g.deaf.Load() {
		<-g.over
		return 0, io.EOF
	}
	return n, err
}

// fakeCall is one call as the guest sees it.
type fakeCall struct {
	wire.Request
	guest  *fakeGuest
	stream *yamux.Stream
}

func (c *fakeCall) send(t wire.FrameType, payload []byte) { _ = wire.WriteFrame(c.stream, t, payload) }

func (c *fakeCall) reply(r wire.Reply) { _ = wire.WriteJSON(c.stream, wire.FrameReply, r) }

// connect returns a client of a guest that gives each call to answer, and then
// leaves the call open. The test fails if a goroutine outlasts the client.
func connect(t *testing.T, answer func(*fakeCall)) (*Client, *fakeGuest) {
	t.Helper()
	ours, theirs := net.Pipe()
	guest := &fakeGuest{Conn: theirs, over: t.Context().Done()}
	go func() {
		_ = wire.Serve(guest, func() {}, func(session *yamux.Session) {
			for {
				stream, err := session.AcceptStream()
				if err != nil {
					return
				}
				go func() {
					call := &fakeCall{guest: guest, stream: stream}
					if _, payload, err := wire.ReadFrame(stream, wire.MaxRequest); err == nil && json.Unmarshal(payload, &call.Request) == nil {
						answer(call)
					}
				}()
			}
		})
	}()
	c, err := Connect(patient(t), ours)
	must(t, err)
	t.Cleanup(func() {
		must(t, c.Close())
		must(t, c.Close())
		noLeaks(t)
	})
	return c, guest
}

func noLeaks(t *testing.T) {
	t.Helper()
	buffer := make([]byte, 1<<20)
	for deadline := time.Now().Add(patience); ; time.Sleep(time.Millisecond) {
		// The first goroutine listed is this one.
		_, others, _ := bytes.Cut(buffer[:runtime.Stack(buffer, true)], []byte("\n\n"))
		if !bytes.Contains(others, []byte("yamux")) && !bytes.Contains(others, []byte("client.(*Client)")) && !bytes.Contains(others, []byte("envd/wire")) {
			return
		} else if time.Now().After(deadline) {
			t.Fatalf("goroutines are left:\n%s", others)
		}
	}
}

// record makes one of the sensor's records: a bare header.
func record(kind, pid byte) []byte {
	header := make([]byte, 72)
	header[8], header[60] = pid, kind
	return header
}

const kindOpen = 3

func batch(first uint64, records ...[]byte) []byte {
	b := wire.NewBatch(first)
	for _, r := range records {
		b = wire.AppendRecord(b, r)
	}
	return b
}
