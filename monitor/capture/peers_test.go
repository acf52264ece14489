package capture

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"amberlab/monitor/event"
	"amberlab/vmm/network"
	"amberlab/vmm/network/networktest"
)

const (
	onFront, gateOnFront = "198.51.100.2", "198.51.100.3"
	gateOnBack, onBack   = "198.51.100.34", "198.51.100.35"
)

// trio is a range of three: front, gate and back, of which gate is on both networks.
type trio struct {
	t        *testing.T
	links    *network.Switch
	wires    []*networktest.Wire
	captures []*Capture
	events   networktest.Events
}

func newTrio(t *testing.T, adjust func(*trio, *Config)) *trio {
	on := func(addresses ...string) (all []netip.Prefix) {
		for _, address := range addresses {
			all = append(all, netip.MustParsePrefix(address+"/27"))
		}
		return all
	}
	r := &trio{t: t, links: network.NewSwitch(on(onFront), on(gateOnFront, gateOnBack), on(onBack))}
	t.Cleanup(r.links.Shut)
	for i := range 3 {
		ns := networktest.Namespace(t)
		networktest.Must(t, ns.Steer(true))
		networktest.Must(t, r.links.Port(i).Plug(ns))
		r.wires = append(r.wires, networktest.Plug(t, ns))
		config := Config{Interface: network.TapName, Path: filepath.Join(t.TempDir(), "capture"), ToGateway: ns.ToGateway, Peers: r.links.Port(i), Sink: r.events.Sink}
		if adjust != nil {
			adjust(r, &config)
		}
		networktest.Must(t, ns.Do(func() error {
			c, err := Start(config)
			r.captures = append(r.captures, c)
			return err
		}))
		t.Cleanup(func() { networktest.Must(t, r.captures[i].Close()) })
		networktest.Must(t, ns.Check())
	}
	return r
}

// segment builds a TCP frame with any source. The switch reads no checksum.
func segment(from, to string, flags byte, seq uint32) []byte {
	src := netip.MustParseAddrPort(from)
	frame := networktest.TCP(netip.MustParseAddrPort(to), flags, seq, nil)
	copy(frame[26:], src.Addr().AsSlice())
	binary.BigEndian.PutUint16(frame[34:], src.Port())
	return frame
}

// expect sends a frame, and compares the verdicts that it gets and the guests that it reaches.
func (r *trio) expect(what string, from int, frame []byte, want string) {
	r.t.Helper()
	r.wires[from].Send(frame)
	networktest.Must(r.t, r.captures[from].Sync(r.t.Context()))
	var got []string
	for _, e := range r.events.Take() {
		got = append(got, string(e.Kind)+" "+e.Verdict)
	}
	for i, wire := range r.wires {
		for _, received := range wire.Received() {
			if slices.Equal(received[macsLen:], frame[macsLen:]) && slices.Equal(received[:6], network.GuestMAC) {
				got = append(got, fmt.Sprint("reaches ", i))
			} else if decode(received).proto != "icmpv6" {
				got = append(got, fmt.Sprint(decode(received).proto, " to ", i))
			}
		}
	}
	if got := strings.Join(got, ", "); got != want {
		r.t.Errorf("%s: got %q, want %q", what, got, want)
	}
}

func TestOnlyAGuestsOwnPacketsCrossItsOwnNetworks(t *testing.T) {
	const syn, ack = networktest.SYN, networktest.ACK
	r, another := newTrio(t, nil), newTrio(t, nil)
	r.expect("a connection", 0, segment(onFront+":5", gateOnFront+":80", syn, 1), "flow peer, reaches 1")
	r.expect("its SYN again", 0, segment(onFront+":5", gateOnFront+":80", syn, 1), "reaches 1")
	r.expect("its answer", 1, segment(gateOnFront+":80", onFront+":5", syn|ack, 7), "reaches 0")
	r.expect("a new one on its ports", 0, segment(onFront+":5", gateOnFront+":80", syn, 2), "flow peer, reaches 1")
	r.expect("a new one posing as its answer", 1, segment(gateOnFront+":80", onFront+":5", syn, 8), "flow peer, reaches 0")
	r.expect("an answer to nothing", 1, segment(gateOnBack+":80", onBack+":5", ack, 9), "flow peer, reaches 2")

	r.expect("another network", 0, segment(onFront+":5", onBack+":80", syn, 1), "flow denied")
	r.expect("a neighbour's address there", 0, segment(onFront+":5", gateOnBack+":80", syn, 1), "flow denied")
	r.expect("a forged source", 0, segment(gateOnBack+":5", onBack+":80", syn, 1), "flow denied")
	r.expect("a source that nobody has", 0, segment("198.51.100.9:5", gateOnFront+":80", syn, 1), "flow denied")
	r.expect("routing for another", 1, segment(onFront+":5", onBack+":80", syn, 1), "flow denied")
	r.expect("its own address on the wrong network", 1, segment(gateOnFront+":5", onBack+":80", syn, 1), "flow denied")
	r.expect("a broadcast", 0, segment(onFront+":5", "198.51.100.31:80", syn, 1), "flow denied")
	fragment := segment(onFront+":6", gateOnFront+":80", syn, 1)
	fragment[20] = 0x20
	r.expect("a fragment", 0, fragment, "flow denied")

	ask := networktest.ARP()
	copy(ask[28:], netip.MustParseAddr(onFront).AsSlice())
	copy(ask[38:], netip.MustParseAddr(gateOnFront).AsSlice())
	r.expect("ARP", 0, ask, "arp to 0")

	for i, wire := range another.wires {
		if got := slices.DeleteFunc(wire.Received(), func(f []byte) bool { return decode(f).proto == "icmpv6" }); len(got) > 0 {
			t.Errorf("guest %d of another range, with the same addresses, got %x", i, got)
		}
	}
	r.links.Shut()
	r.expect("after Shut", 0, segment(onFront+":5", gateOnFront+":80", ack, 3), "")
}

func TestNoPacketCrossesUnjudgedOrUnsaved(t *testing.T) {
	first := segment(onFront+":5", gateOnFront+":80", networktest.SYN, 1)
	newTrio(t, func(r *trio, c *Config) {
		c.Sink = func(e event.Event) {
			r.events.Sink(e)
			r.links.Shut()
		}
	}).expect("a flow that freezes the run", 0, first, "flow peer")

	r := newTrio(t, func(_ *trio, c *Config) { c.MaxFlows = 1 })
	r.expect("the last flow with an event", 0, first, "flow peer, reaches 1")
	r.expect("one past the limit", 0, segment(onFront+":6", gateOnFront+":80", networktest.SYN, 1), "loss ")

	r = newTrio(t, func(_ *trio, c *Config) { c.MaxBytes = 1000 })
	r.expect("a frame that does not fit in the file", 0, append(first, make([]byte, 1000)...), "loss , flow peer")
}
