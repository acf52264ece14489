package sensor

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"net/netip"

	"amberlab/monitor/event"
)

// The guest's numbers, whatever system decodes them.
const (
	familyUnix    = 1
	familyIPv4    = 2
	familyIPv6    = 10
	familyNetlink = 16
	typeRaw       = 3
	typePacket    = 10
)

var protocols = map[uint32]string{1: "icmp", 6: "tcp", 17: "udp", 58: "icmpv6", 132: "sctp", 262: "tcp"}

func decodeAddress(e *event.Event, protocol uint32, address []byte) {
	if len(address) < 2 {
		return
	}
	var ip netip.Addr
	switch family := binary.LittleEndian.Uint16(address); {
	case family == familyUnix:
		e.Proto, e.Path = "unix", cString(address[2:])
		if len(address) > 2 && address[2] == 0 {
			e.Path = "@" + event.Text(address[3:])
		}
		return
	case family == familyIPv4 && len(address) >= 8:
		ip = netip.AddrFrom4([4]byte(address[4:8]))
	case family == familyIPv6 && len(address) >= 24:
		ip = netip.AddrFrom16([16]byte(address[8:24])).Unmap()
	default:
		e.Proto = fmt.Sprintf("family-%d", family)
		return
	}
	e.Dst, e.DstPort = ip.String(), binary.BigEndian.Uint16(address[2:])
	e.Proto = protocolName(protocol)
}

var families = map[uint32]string{17: "packet", 38: "alg", 40: "vsock", 44: "xdp"}

func protocolName(protocol uint32) string {
	if name := protocols[protocol]; name != "" {
		return name
	}
	return fmt.Sprintf("ip-%d", protocol)
}

func socketName(family, kind, protocol uint32) string {
	switch ip := family == familyIPv4 || family == familyIPv6; {
	case ip && kind == typeRaw:
		return "raw"
	case ip && kind == typePacket:
		return "packet"
	case ip:
		return protocolName(protocol)
	case family == familyNetlink:
		return fmt.Sprintf("netlink-%d", protocol)
	}
	return cmp.Or(families[family], fmt.Sprintf("family-%d", family))
}

func decodeFlow(e *event.Event, f bpfFlow) {
	if f.Family != familyIPv4 && f.Family != familyIPv6 {
		return
	}
	text := func(address [16]byte) string {
		if f.Family == familyIPv4 {
			return netip.AddrFrom4([4]byte(address[:4])).String()
		}
		// A socket's mapped address is IPv4 on the wire, but a packet's is what it is.
		if ip := netip.AddrFrom16(address); e.Kind == event.KindSend {
			return ip.String()
		}
		return netip.AddrFrom16(address).Unmap().String()
	}
	e.Proto = protocolName(uint32(f.Protocol))
	if e.Kind != event.KindExec {
		e.Src, e.SrcPort = text(f.Src), f.SrcPort
	}
	if e.Kind != event.KindListen {
		e.Dst, e.DstPort = text(f.Dst), f.DstPort
	}
}
