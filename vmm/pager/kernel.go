package pager

import (
	"errors"
	"unsafe"

	"golang.org/x/sys/unix"
)

// From linux/userfaultfd.h.
const (
	eventFault  = 0x12
	eventRemove = 0x15

	ioctlWake = 0x8010aa02
	ioctlCopy = 0xc028aa03
	ioctlZero = 0xc020aa04
)

// message is a uffd_msg. A fault has flags and an address, and a removal a start and an end.
type message struct {
	event     uint8
	_         [7]byte
	arguments [3]uint64
}

func read(fd uintptr, into []message) ([]message, error) {
	const size = int(unsafe.Sizeof(message{}))
	for {
		n, err := unix.Read(int(fd), unsafe.Slice((*byte)(unsafe.Pointer(&into[0])), len(into)*size))
		if errors.Is(err, unix.EAGAIN) {
			return nil, nil
		} else if !errors.Is(err, unix.EINTR) {
			return into[:max(n, 0)/size], err
		}
	}
}

func ioctl(fd, request uintptr, argument unsafe.Pointer) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, fd, request, uintptr(argument)); errno != 0 {
		return errno
	}
	return nil
}

// copyIn returns how many bytes it filled, if that is over 0. from is not Go's memory.
func copyIn(fd uintptr, address uint64, from []byte) (int64, error) {
	request := [5]uint64{address, uint64(uintptr(unsafe.Pointer(&from[0]))), uint64(len(from))}
	err := ioctl(fd, ioctlCopy, unsafe.Pointer(&request))
	return int64(request[4]), err
}

func zero(fd uintptr, address, length uint64) (int64, error) {
	request := [4]uint64{address, length}
	err := ioctl(fd, ioctlZero, unsafe.Pointer(&request))
	return int64(request[3]), err
}

func wake(fd uintptr, address, length uint64) error {
	return ioctl(fd, ioctlWake, unsafe.Pointer(&[2]uint64{address, length}))
}
