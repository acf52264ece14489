package capture

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// snapLen is the longest frame that Wireshark accepts, and four times what
	// segmentation offload makes.
	snapLen = 256 << 10
	// socketBuffer holds frames while the sink is busy. The kernel doubles it,
	// and uses only what is queued.
	socketBuffer = 8 << 20
)

// frame is valid until the next read.
type frame struct {
	data      []byte
	length    int // on the wire
	time      time.Time
	fromGuest bool
	// unsummed says that the sender left the segment's checksum to its device.
	unsummed bool
}

// socket is an AF_PACKET socket. pcapgo's own hides a frame's direction.
type socket struct {
	fd   int
	file *os.File // of fd, to wait in the runtime's poller and not in a thread

	// What recvmsg fills in.
	header unix.Msghdr
	vector unix.Iovec
	from   unix.RawSockaddrLinklayer
	oob    [128]byte
}

func openSocket(name string) (*socket, error) {
	// With no protocol yet, it receives nothing from other interfaces.
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open packet socket: %w (run as root, on a kernel with CONFIG_PACKET)", err)
	}
	s := &socket{fd: fd, file: os.NewFile(uintptr(fd), name)}
	if err := s.bind(); err != nil {
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}

func (s *socket) bind() error {
	request, err := unix.NewIfreq(s.file.Name())
	if err == nil {
		err = unix.IoctlIfreq(s.fd, unix.SIOCGIFINDEX, request)
	}
	if err != nil {
		return fmt.Errorf("find interface %q: %w (start the capture inside the guest's network namespace)", s.file.Name(), err)
	}
	all := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ALL))
	err = errors.Join(
		unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, socketBuffer),
		unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_TIMESTAMPNS_NEW, 1),
		unix.SetsockoptInt(s.fd, unix.SOL_PACKET, unix.PACKET_AUXDATA, 1),
		unix.Bind(s.fd, &unix.SockaddrLinklayer{Protocol: all, Ifindex: int(request.Uint32())}))
	if err != nil {
		return fmt.Errorf("listen on %s: %w", s.file.Name(), err)
	}
	return s.fault()
}

// fault returns the socket's pending error, which is how it says that the
// interface is down or gone.
func (s *socket) fault() error {
	errno, err := unix.GetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_ERROR)
	if errno != 0 {
		err = unix.Errno(errno)
	}
	if err != nil {
		return fmt.Errorf("listen on %s: %w", s.file.Name(), err)
	}
	return nil
}

// serve calls turn at once, and again after any new frame, fault or interrupt,
// until it fails or says that it was the last.
func (s *socket) serve(turn func() (last bool, err error)) error {
	raw, err := s.file.SyscallConn()
	if err != nil {
		return err
	}
	var failure error
	ready := func(uintptr) (last bool) {
		last, failure = turn()
		return last || failure != nil
	}
	for {
		if err := s.file.SetReadDeadline(time.Time{}); err != nil {
			return err
		}
		if err := raw.Read(ready); !errors.Is(err, os.ErrDeadlineExceeded) {
			return errors.Join(failure, err)
		}
	}
}

// interrupt may be called from any goroutine. It fails only after close, when
// there is nothing to interrupt.
func (s *socket) interrupt() { _ = s.file.SetReadDeadline(time.Unix(1, 0)) }

// count returns how many frames were queued and dropped since the last call.
func (s *socket) count() (queued, dropped uint32, err error) {
	stats, err := unix.GetsockoptTpacketStats(s.fd, unix.SOL_PACKET, unix.PACKET_STATISTICS)
	if err != nil {
		return 0, 0, fmt.Errorf("count frames on %s: %w", s.file.Name(), err)
	}
	return stats.Packets - stats.Drops, stats.Drops, nil
}

// read puts a frame that count has announced at the start of room. It calls
// recvmsg itself, since unix.Recvmsg allocates.
func (s *socket) read(room []byte) (frame, error) {
	s.vector.Base = &room[0]
	s.vector.SetLen(len(room) - vlanLen) // so that a tag can be put back
	s.header = unix.Msghdr{
		Name: (*byte)(unsafe.Pointer(&s.from)), Namelen: unix.SizeofSockaddrLinklayer, Iov: &s.vector, Iovlen: 1, Control: &s.oob[0],
	}
	s.header.SetControllen(len(s.oob))
	n, _, errno := unix.Syscall(unix.SYS_RECVMSG, uintptr(s.fd), uintptr(unsafe.Pointer(&s.header)), unix.MSG_TRUNC)
	if errno != 0 {
		return frame{}, fmt.Errorf("read from %s: %w", s.file.Name(), errno)
	}
	f := frame{data: room[:min(int(n), len(room)-vlanLen)], length: int(n), fromGuest: s.from.Pkttype != unix.PACKET_OUTGOING}
	for oob := s.oob[:s.header.Controllen]; len(oob) > 0; {
		m, data, rest, err := unix.ParseOneSocketControlMessage(oob)
		if err != nil {
			return frame{}, fmt.Errorf("read from %s: %w", s.file.Name(), err)
		}
		switch oob = rest; {
		case m.Level == unix.SOL_SOCKET && m.Type == unix.SO_TIMESTAMPNS_NEW:
			t := as[unix.KernelTimespec](data)
			f.time = time.Unix(t.Sec, t.Nsec)
		case m.Level == unix.SOL_PACKET && m.Type == unix.PACKET_AUXDATA:
			aux := as[unix.TpacketAuxdata](data)
			f.unsummed = aux.Status&unix.TP_STATUS_CSUMNOTREADY != 0
			if aux.Status&unix.TP_STATUS_VLAN_VALID != 0 {
				// The kernel takes off the outer tag before any socket sees it.
				copy(room[macsLen+vlanLen:], f.data[macsLen:])
				binary.BigEndian.PutUint16(room[macsLen:], aux.Vlan_tpid)
				binary.BigEndian.PutUint16(room[macsLen+2:], aux.Vlan_tci)
				f.data, f.length = room[:len(f.data)+vlanLen], f.length+vlanLen
			}
		}
	}
	return f, nil
}

// as reads one of the kernel's structs.
func as[T unix.KernelTimespec | unix.TpacketAuxdata](data []byte) (value T) {
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&value)), unsafe.Sizeof(value)), data)
	return value
}

func (s *socket) close() error { return s.file.Close() }
