package sensor

import (
	"encoding/binary"
	"encoding/json"
	"net/netip"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"amberlab/monitor/event"
)

var armed = []event.Tripwire{{Path: "/held", Hold: true}, {Path: "/reported"}, {Rule: "fixed", Path: "/a", Deny: true}}

func comm(name string) (c [16]uint8) {
	copy(c[:], name)
	return c
}

func encode(h bpfHeader, path, data string, ancestors ...bpfAncestor) []byte {
	h.Ancestors, h.PathLen, h.DataLen = uint16(len(ancestors)), uint16(len(path)), uint16(len(data))
	record, _ := binary.Append(nil, binary.LittleEndian, h)
	record, _ = binary.Append(record, binary.LittleEndian, ancestors)
	return append(record, path+data...)
}

func header(kind bpfKind, value uint32, flags bpfFlag) bpfHeader {
	return bpfHeader{Kind: uint8(kind), Value: value, Flags: uint16(flags)}
}

func connect(protocol uint32, address string) []byte {
	return encode(header(bpfKindKIND_CONNECT, protocol, 0), "", address)
}

func ipv6(address string) string {
	return "\x0a\x00\x00\x35flow" + string(netip.MustParseAddr(address).AsSlice())
}

var decodings = map[string]struct {
	record []byte
	want   event.Event
}{
	"exec": {
		encode(bpfHeader{Kind: uint8(bpfKindKIND_EXEC), Ns: 1, Pid: 2, Ppid: 3, Uid: 4, Comm: comm("sh\x00stale")}, "/bin/sh", "sh\x00\x00\xff\x00",
			bpfAncestor{Pid: 3, Comm: comm("sixteen-letters!")}, bpfAncestor{Pid: 1, Comm: comm("init")}),
		event.Event{
			Kind: event.KindExec, GuestNS: 1, PID: 2, PPID: 3, UID: new(uint32(4)), Comm: "sh", Path: "/bin/sh", Args: []string{"sh", "", `\xff`},
			Ancestry: []event.Ancestor{{PID: 3, Comm: "sixteen-letters!"}, {PID: 1, Comm: "init"}},
		},
	},
	"exec_with_no_arguments": {encode(header(bpfKindKIND_EXEC, 0, 0), "/a", ""), event.Event{Kind: event.KindExec, Path: "/a"}},
	"exec_cut_short": {
		encode(header(bpfKindKIND_EXEC, 0, bpfFlagFLAG_TRUNCATED), "/a", "a\x00lon"),
		event.Event{Kind: event.KindExec, Path: "/a", Args: []string{"a", "lon"}, Truncated: true},
	},
	"exit":           {encode(header(bpfKindKIND_EXIT, 3<<8, 0), "", ""), event.Event{Kind: event.KindExit, Exit: new(3)}},
	"exit_with_core": {encode(header(bpfKindKIND_EXIT, 0x80|11, 0), "", ""), event.Event{Kind: event.KindExit, Exit: new(139)}},
	"open": {
		encode(header(bpfKindKIND_OPEN, 0, bpfFlagFLAG_READ|bpfFlagFLAG_WRITE), "/\xfe", ""),
		event.Event{Kind: event.KindOpen, Path: `/\xfe`, Access: "rw"},
	},
	"guest_cannot_soften_a_hold": {
		encode(header(bpfKindKIND_CANARY, 0, bpfFlagFLAG_READ), "/link", ""),
		event.Event{Kind: event.KindCanary, Path: "/link", Canary: "/held", Held: true, Access: "r"},
	},
	"hold_is_the_hosts_decision": {encode(header(bpfKindKIND_CANARY, 1, 0), "", ""), event.Event{Kind: event.KindCanary, Canary: "/reported"}},
	"rule_is_the_hosts_decision": {
		encode(header(bpfKindKIND_CANARY, 2, bpfFlagFLAG_UPWARDS), "b\x00a\x00", ""),
		event.Event{Kind: event.KindTrip, Rule: "fixed", Path: "/a/b", Denied: true},
	},
	"origin": {
		encode(bpfHeader{Kind: uint8(bpfKindKIND_FORK), Id: bpfIdentity{Process: 3, Parent: 2, Tree: 1, Origin: uint32(OriginOf(event.PhaseScore, 9))}}, "", ""),
		event.Event{Kind: event.KindFork, Process: 3, Parent: 2, Tree: 1, Phase: event.PhaseScore, Step: 9},
	},
	"unknown_phase": {encode(bpfHeader{Kind: uint8(bpfKindKIND_FORK), Id: bpfIdentity{Origin: 15 << stepBits}}, "", ""), event.Event{Kind: event.KindFork}},
	"last_operation": {
		encode(bpfHeader{Kind: uint8(bpfKindKIND_TAMPER), Op: uint8(bpfOpOP_HELPER)}, "", ""),
		event.Event{Kind: event.KindTamper, Op: "helper", Denied: true},
	},
	"return_from_a_signal": {
		encode(header(bpfKindKIND_SYSCALL, 1<<32-1, 0), "", strings.Repeat("\x00", 56)),
		event.Event{Kind: event.KindSyscall, Syscall: "rt_sigreturn", Args: []string{"0x0", "0x0", "0x0", "0x0", "0x0", "0x0"}},
	},
	"frame_that_is_not_ip": {encode(header(bpfKindKIND_SEND, 0, bpfFlagFLAG_FLOW), "", strings.Repeat("\x00", 40)), event.Event{Kind: event.KindSend}},
	"probe":                {encode(header(bpfKindKIND_PROBE, 0, 0), "", ""), event.Event{Kind: event.KindProbe}},
	"loss": {
		encode(header(bpfKindKIND_LOSS, 9, 0), "", ""),
		event.Event{Kind: event.KindLoss, Count: 9, Detail: "the guest made events faster than they could be sent"},
	},
	"ipv4":          {connect(6, "\x02\x00\x01\xbb\xc0\x00\x02\x01"), event.Event{Kind: event.KindConnect, Proto: "tcp", Dst: "192.0.2.1", DstPort: 443}},
	"ipv6":          {connect(17, ipv6("2001:db8::1")), event.Event{Kind: event.KindConnect, Proto: "udp", Dst: "2001:db8::1", DstPort: 53}},
	"mapped_ipv4":   {connect(200, ipv6("::ffff:192.0.2.1")), event.Event{Kind: event.KindConnect, Proto: "ip-200", Dst: "192.0.2.1", DstPort: 53}},
	"unix":          {connect(0, "\x01\x00/run/a\x00stale"), event.Event{Kind: event.KindConnect, Proto: "unix", Path: "/run/a"}},
	"abstract_unix": {connect(0, "\x01\x00\x00a\x00b"), event.Event{Kind: event.KindConnect, Proto: "unix", Path: "@a\x00b"}},
	"unnamed_unix":  {connect(0, "\x01\x00"), event.Event{Kind: event.KindConnect, Proto: "unix"}},
	"short_ipv6":    {connect(6, ipv6("2001:db8::1")[:23]), event.Event{Kind: event.KindConnect, Proto: "family-10"}},
	"no_address":    {connect(6, "\x02"), event.Event{Kind: event.KindConnect}},
}

func TestDecode(t *testing.T) {
	for name, c := range decodings {
		t.Run(name, func(t *testing.T) {
			got, err := Decode(c.record, armed)
			c.want.Source = event.SourceGuest
			if diff := cmp.Diff(c.want, got); err != nil || diff != "" {
				t.Errorf("%v\n%s", err, diff)
			}
			for cut := range c.record {
				if _, err := Decode(c.record[:cut], armed); err == nil {
					t.Errorf("accepted its first %d bytes", cut)
				}
			}
		})
	}
}

func TestDecodeRefuses(t *testing.T) {
	for want, record := range map[string][]byte{
		"do not add up":       append(connect(6, ""), 0),
		"unknown kind 0":      encode(bpfHeader{}, "", ""),
		"tripwire 3 of 3":     encode(header(bpfKindKIND_CANARY, 3, 0), "", ""),
		"operation 200":       encode(bpfHeader{Kind: uint8(bpfKindKIND_OPEN), Op: 200}, "", ""),
		"lengths":             encode(header(bpfKindKIND_SYSCALL, 0, 0), "", "short"),
		"add up":              encode(header(bpfKindKIND_SEND, 0, bpfFlagFLAG_FLOW), "", "short"),
		"tripwire 4294967295": encode(header(bpfKindKIND_CANARY, 1<<32-1, 0), "", ""),
	} {
		if _, err := Decode(record, armed); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

// FuzzDecode holds that the guest cannot speak as another witness, and that an
// event reads back from the journal as it was judged live.
func FuzzDecode(f *testing.F) {
	for _, c := range decodings {
		f.Add(c.record)
	}
	f.Fuzz(func(t *testing.T, record []byte) {
		live, err := Decode(record, armed)
		if err != nil {
			return
		}
		text, err := json.Marshal(live)
		var stored event.Event
		if err != nil || json.Unmarshal(text, &stored) != nil || live.Source != event.SourceGuest || !cmp.Equal(live, stored) {
			t.Errorf("%+v was stored as %s: %v", live, text, err)
		}
	})
}
