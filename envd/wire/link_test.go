package wire

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"math/rand/v2"
	"net"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/hashicorp/yamux"
)

const patience = 30 * time.Second

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// pipe returns the ends of a link with no buffer, on which a stall is an error.
func pipe(t *testing.T) (host, guest net.Conn) {
	host, guest = net.Pipe()
	must(t, host.SetDeadline(time.Now().Add(patience)))
	t.Cleanup(func() { host.Close(); guest.Close() })
	return host, guest
}

func echo(session *yamux.Session) {
	for {
		stream, err := session.Accept()
		if err != nil {
			return
		}
		go func() {
			_, _ = io.Copy(stream, stream)
			stream.Close()
		}()
	}
}

func checkEcho(t *testing.T, session *yamux.Session, text []byte) {
	t.Helper()
	stream, err := session.Open()
	must(t, err)
	go func() {
		_, _ = stream.Write(text)
		stream.Close()
	}()
	if got, err := io.ReadAll(stream); err != nil || !bytes.Equal(got, text) {
		t.Fatalf("sent %d bytes and got back %d others, %v", len(text), len(got), err)
	}
}

func muxHeader(kind, flags byte, stream, length uint32) []byte {
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32([]byte{0, kind, 0, flags}, stream), length)
}

func hello() []byte { return appendPacket(nil, packetHello, []byte("0123456789abcdef")) }

// oldSession returns what a host sends to open a stream and write text to it.
func oldSession(text []byte) []byte {
	sent := hello()
	for rest := append(muxHeader(muxTypeData, muxFlagSYN, 1, uint32(len(text))), text...); len(rest) > 0; {
		n := min(len(rest), maxPayload)
		sent, rest = appendPacket(sent, packetData, rest[:n]), rest[n:]
	}
	return sent
}

// confusing returns bytes that are full of the link's own marks.
func confusing(random *rand.Rand, size int) []byte {
	text := make([]byte, size)
	for i := range text {
		text[i] = []byte{0, 0, packetHello, packetData, packetEnd, nonceSize, byte(random.Uint32())}[random.IntN(7)]
	}
	return text
}

// restored is the host's end of a link on which an earlier host had sent old,
// and had read only some of the guest's answer.
type restored struct {
	net.Conn
	sent, heard chan struct{}
}

func restore(conn net.Conn, old []byte, heard int64) *restored {
	r := &restored{conn, make(chan struct{}), make(chan struct{})}
	go func() {
		_, _ = conn.Write(old)
		close(r.sent)
	}()
	go func() {
		_, _ = io.CopyN(io.Discard, conn, heard)
		close(r.heard)
	}()
	return r
}

func (r *restored) Read(p []byte) (int, error) {
	<-r.heard
	return r.Conn.Read(p)
}

func (r *restored) Write(p []byte) (int, error) {
	<-r.sent
	<-r.heard
	return r.Conn.Write(p)
}

func TestNewSessionWorksAfterACutAnywhere(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	try := func(old []byte, heard int) {
		host, guest := pipe(t)
		defer host.Close()
		var detached atomic.Int32
		go func() { _ = Serve(guest, func() { detached.Add(1) }, echo) }()
		session, err := Open(restore(host, old, int64(heard)))
		if err != nil {
			t.Fatalf("after %d bytes sent and %d heard: %v", len(old), heard, err)
		}
		defer session.Close()
		if got, want := detached.Load(), min(len(old)/len(hello()), 1); int(got) != want {
			t.Fatalf("after %d bytes, detached was called %d times before the new session, want %d", len(old), got, want)
		}
		checkEcho(t, session, confusing(random, 1+random.IntN(2*maxPayload)))
	}

	const shortText, longText = 40, 3 * maxPayload
	short, long := oldSession(confusing(random, shortText)), oldSession(confusing(random, longText))
	for cut := range len(short) {
		try(short[:cut], 0)
	}
	// The guest answers with at least its greeting, two headers and the text.
	for heard := range nonceSize + 1 + 2*muxHeaderSize + shortText {
		try(short, heard)
	}
	// The start of a full packet needs the most zeros, and its end the fewest.
	for near := range 5 {
		try(long[:len(hello())+near], 0)
		try(long[:len(hello())+maxPayload+near], 0)
	}
	for range 50 {
		try(long[:random.IntN(len(long))], 0)
		try(long, random.IntN(longText))
	}
}

func TestHalfSentPacketIsNeverDelivered(t *testing.T) {
	// Zeros finish this packet into the very text that it holds.
	text := append([]byte("thaw"), make([]byte, 8)...)
	old := oldSession(text)
	for cut := len(hello()); cut <= len(old); cut++ {
		in := io.MultiReader(bytes.NewReader(old[:cut]), bytes.NewReader(make([]byte, maxPayload+3)))
		sessions := make(chan *yamux.Session, 1)
		_ = Serve(link{in, io.Discard}, func() {}, func(s *yamux.Session) { sessions <- s })
		session := <-sessions
		<-session.CloseChan()
		if delivered := session.NumStreams() > 0; delivered != (cut == len(old)) {
			t.Errorf("with %d of %d bytes sent, delivered is %v", cut, len(old), delivered)
		}
	}
}

type link struct {
	io.Reader
	io.Writer
}

func TestDetachedIsCalledAtTheFirstSign(t *testing.T) {
	for name, sign := range map[string][]byte{
		"a zero":            {0},
		"a stray byte":      {0x77},
		"a packet too long": {packetData, 0xff, 0xff},
		"a broken packet":   {packetData, 0, 1, 'x', 0},
		"another hello":     hello(),
		"the link's end":    nil,
	} {
		t.Run(name, func(t *testing.T) {
			in, host := io.Pipe()
			defer host.Close()
			detached := make(chan struct{}, 2)
			go func() { _ = Serve(link{in, io.Discard}, func() { detached <- struct{}{} }, echo) }()
			// The second write returns only when the first has been dealt with.
			for _, packet := range [][]byte{oldSession([]byte("x")), appendPacket(nil, packetData, nil)} {
				_, err := host.Write(packet)
				must(t, err)
			}
			if len(detached) > 0 {
				t.Fatal("detached was called in a sound session")
			}
			if sign == nil {
				host.Close()
			} else {
				_, err := host.Write(sign)
				must(t, err)
			}
			select {
			case <-detached:
			case <-time.After(patience):
				t.Fatal("detached was not called")
			}
		})
	}
}

// greet answers the host's hello, and reads no more.
func greet(guest net.Conn, version byte) {
	opening := make([]byte, maxPayload+3+len(hello()))
	_, _ = io.ReadFull(guest, opening)
	_, _ = guest.Write(append(opening[len(opening)-1-nonceSize:][:nonceSize], version))
}

func TestOpenNamesAnotherVersion(t *testing.T) {
	host, guest := pipe(t)
	go greet(guest, Version+1)
	if _, err := Open(host); err == nil || !strings.Contains(err.Error(), "use the amberlab that made the machine") {
		t.Errorf("got %v", err)
	}
}

func TestPingFloodCostsTheHostNothing(t *testing.T) {
	const pings, typePing = 2000, 2
	host, guest := pipe(t)
	go greet(guest, Version)
	session, err := Open(host)
	must(t, err)
	defer session.Close()
	before := runtime.NumGoroutine()
	for range pings {
		if _, err = guest.Write(muxHeader(typePing, muxFlagSYN, 0, 0)); err != nil {
			break
		}
	}
	if grew := runtime.NumGoroutine() - before; err == nil || grew > pings/10 {
		t.Errorf("the flood ended with %v, and holds %d goroutines", err, grew)
	}
}

func TestNonceIsFoundAcrossReads(t *testing.T) {
	r := bufio.NewReaderSize(iotest.OneByteReader(strings.NewReader(strings.Repeat("mar", 20)+"markrest")), 16)
	must(t, skipPast(r, []byte("mark")))
	if rest, _ := io.ReadAll(r); string(rest) != "rest" {
		t.Errorf("left %q", rest)
	}
}

// FuzzServe holds that no bytes from before keep the guest from hearing a hello.
func FuzzServe(f *testing.F) {
	f.Add(oldSession([]byte("text")))
	f.Add([]byte{packetData, 0x20})
	f.Add([]byte{packetHello, 0x1f, 0xff, packetEnd})
	f.Fuzz(func(t *testing.T, old []byte) {
		const nonce = "the newest nonce"
		opening := appendPacket(make([]byte, maxPayload+3), packetHello, []byte(nonce))
		var out bytes.Buffer
		_ = Serve(link{io.MultiReader(bytes.NewReader(old), bytes.NewReader(opening)), &out}, func() {}, echo)
		if !bytes.HasSuffix(out.Bytes(), append([]byte(nonce), Version)) {
			t.Errorf("the guest's last words are not its greeting: %q", out.Bytes())
		}
	})
}
