package network

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// Where things are in an untagged frame.
const (
	etherTypeAt = 12
	packetAt    = 14
	segmentAt   = packetAt + 20 // in IPv4 with no options
	maxFrame    = packetAt + 1500
)

// Switch joins the guests of one range on private networks. Their namespaces
// stay as they are, with no link between them: a frame crosses only when
// Port.Forward is given it, and is then written to the other guest's tap.
type Switch struct {
	ports []*Port
	// mu is held to read while a frame is written.
	mu   sync.RWMutex
	shut bool
}

// Port is one guest's place on a Switch.
type Port struct {
	on        *Switch
	addresses []netip.Prefix
	fd        int // -1 unless it is plugged in
}

// NewSwitch returns a switch with a port for each list of IPv4 addresses. Two
// ports are on one network if they have addresses in the same subnet.
func NewSwitch(addresses ...[]netip.Prefix) *Switch {
	s := &Switch{}
	for _, own := range addresses {
		s.ports = append(s.ports, &Port{on: s, addresses: own, fd: -1})
	}
	return s
}

// Port returns the one for NewSwitch's argument at an index.
func (s *Switch) Port(index int) *Port { return s.ports[index] }

// Owner returns the index of the port that has an address, or -1.
func (s *Switch) Owner(address netip.Addr) int {
	return slices.IndexFunc(s.ports, func(p *Port) bool { return p.subnetOf(address).IsValid() })
}

// Shut stops all delivery, for good. No frame is written after it returns. It
// lets go of the namespaces, and may be called again.
func (s *Switch) Shut() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.shut = true
	for _, p := range s.ports {
		if p.fd >= 0 {
			// Closing a packet socket waits for every CPU, which a freeze must not.
			go unix.Close(p.fd)
			p.fd = -1
		}
	}
}

// Plug has the port's frames go to the guest of a namespace.
func (p *Port) Plug(n *Namespace) error {
	fd := -1
	err := n.Do(func() (err error) {
		// With no protocol, it receives nothing.
		if fd, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0); err != nil {
			return err
		}
		err = errors.Join(unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_VNET_HDR, 1), unix.Bind(fd, &unix.SockaddrLinklayer{Ifindex: n.tap.Attrs().Index}))
		if err != nil {
			unix.Close(fd)
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("join the range's networks: %w (run as root, on a kernel with CONFIG_PACKET)", err)
	}
	p.on.mu.Lock()
	defer p.on.mu.Unlock()
	if p.on.shut {
		return unix.Close(fd)
	}
	p.fd = fd
	return nil
}

// subnetOf returns the subnet of one of the port's own addresses, and for any
// other the zero prefix.
func (p *Port) subnetOf(address netip.Addr) netip.Prefix {
	for _, own := range p.addresses {
		if own.Addr() == address {
			return own.Masked()
		}
	}
	return netip.Prefix{}
}

// Private reports whether an address is in one of the range's subnets.
func (p *Port) Private(address netip.Addr) bool {
	return slices.ContainsFunc(p.on.ports, func(other *Port) bool { return other.isOn(address) })
}

func (p *Port) isOn(address netip.Addr) bool {
	return slices.ContainsFunc(p.addresses, func(own netip.Prefix) bool { return own.Contains(address) })
}

// Carries reports whether the guest's packets between two addresses are delivered
// until Shut: from an address of its own, to another guest's on that same network.
func (p *Port) Carries(src, dst netip.Addr) bool { return p.route(src, dst) != nil }

func (p *Port) route(src, dst netip.Addr) *Port {
	if i := p.on.Owner(dst); i >= 0 && p.on.ports[i] != p && p.subnetOf(src).Contains(dst) {
		return p.on.ports[i]
	}
	return nil
}

// Forward takes a frame of the port's guest, and may change it. It delivers plain
// IPv4 that Carries allows, answers ARP, and drops the rest. unsummed says that
// the guest left the checksum of the segment to its device.
func (p *Port) Forward(frame []byte, unsummed bool) {
	if len(frame) < segmentAt {
		return
	}
	packet := frame[packetAt:]
	switch binary.BigEndian.Uint16(frame[etherTypeAt:]) {
	case unix.ETH_P_ARP:
		p.answerARP(packet)
	case unix.ETH_P_IP:
		plain := packet[0] == 0x45 && binary.BigEndian.Uint16(packet[6:])&0x3fff == 0
		if to := p.route(netip.AddrFrom4([4]byte(packet[12:])), netip.AddrFrom4([4]byte(packet[16:]))); plain && to != nil {
			copy(frame, GuestMAC)
			copy(frame[len(GuestMAC):], GatewayMAC)
			to.write(offloads(frame, unsummed), frame)
		}
	}
}

// answerARP claims every other address on the guest's networks. So no guest hears
// another's ARP, and a try at an address that nobody has is a packet like any other.
func (p *Port) answerARP(request []byte) {
	const length, opAt, senderAt, targetAt = 28, 7, 14, 24
	if len(request) < length || request[opAt] != 1 {
		return
	}
	if target := netip.AddrFrom4([4]byte(request[targetAt:])); p.isOn(target) && !p.subnetOf(target).IsValid() {
		p.write(vnetHeader{}, slices.Concat([]byte(GuestMAC), GatewayMAC, []byte{8, 6, 0, 1, 8, 0, 6, 4, 0, 2},
			GatewayMAC, target.AsSlice(), GuestMAC, request[senderAt:senderAt+4]))
	}
}

// vnetHeader is struct virtio_net_hdr.
type vnetHeader [10]byte

// offloads passes on the work that the sender left to its device.
func offloads(frame []byte, unsummed bool) (h vnetHeader) {
	const protoAt, tcpOffsetAt, tcpSumAt, udpSumAt = packetAt + 9, segmentAt + 12, 16, 6
	if !unsummed {
		return h
	}
	put := func(at, value int) { binary.NativeEndian.PutUint16(h[at:], uint16(value)) }
	h[0] = unix.VIRTIO_NET_HDR_F_NEEDS_CSUM
	put(6, segmentAt)
	if put(8, udpSumAt); frame[protoAt] != unix.IPPROTO_TCP {
		return h
	}
	if put(8, tcpSumAt); len(frame) > maxFrame {
		headers := segmentAt + int(frame[tcpOffsetAt]>>4)*4
		h[1] = unix.VIRTIO_NET_HDR_GSO_TCPV4
		put(2, headers)
		put(4, maxFrame-headers)
	}
	return h
}

func (p *Port) write(header vnetHeader, frame []byte) {
	p.on.mu.RLock()
	defer p.on.mu.RUnlock()
	if p.fd >= 0 {
		_, _ = unix.Writev(p.fd, [][]byte{header[:], frame}) // as on any network, a frame that finds no room is lost
	}
}
