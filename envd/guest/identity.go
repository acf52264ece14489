package guest

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"amberlab/envd/wire"
)

// prepare separates this copy from every other copy of its template. The boot
// id needs no care: the kernel draws it at its first reading, which is later.
func (s *server) prepare(request *wire.Prepare) error {
	err := errors.Join(
		reseed(request.Entropy),
		unix.Sethostname([]byte(request.Hostname)),
		os.WriteFile("/etc/hostname", []byte(request.Hostname+"\n"), 0o644),
		os.WriteFile("/etc/hosts", fmt.Appendf(nil, "127.0.0.1\tlocalhost\n127.0.1.1\t%s\n::1\tlocalhost ip6-localhost ip6-loopback\n", request.Hostname), 0o644),
		os.WriteFile("/etc/machine-id", []byte(request.MachineID+"\n"), 0o444),
		s.cgroups.limit(request.Memory, request.Processes),
		s.sensor.Sync(false),
	)
	s.queue.reset()
	s.env.Store(&request.Env)
	return err
}

// imageEnv returns the variables that every command starts with.
func (s *server) imageEnv() []string {
	if env := s.env.Load(); env != nil {
		return *env
	}
	return nil
}

// reseed rekeys the kernel's generator. Writing to /dev/urandom would mix the
// bytes in but go on using the template's key for up to a minute.
func reseed(entropy []byte) error {
	if len(entropy) < 32 {
		return errors.New("reseed: too little entropy")
	}
	device, err := os.OpenFile("/dev/urandom", os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer device.Close()
	// struct rand_pool_info: bits credited, size in bytes, the bytes.
	pool := binary.NativeEndian.AppendUint32(nil, uint32(8*len(entropy)))
	pool = append(binary.NativeEndian.AppendUint32(pool, uint32(len(entropy))), entropy...)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, device.Fd(), unix.RNDADDENTROPY, uintptr(unsafe.Pointer(&pool[0]))); errno != 0 {
		return fmt.Errorf("add entropy: %w", errno)
	}
	if err := unix.IoctlSetInt(int(device.Fd()), unix.RNDRESEEDCRNG, 0); err != nil {
		return fmt.Errorf("reseed: %w", err)
	}
	return nil
}

func setClock(now time.Time) error {
	spec := unix.NsecToTimespec(now.UnixNano())
	return unix.ClockSettime(unix.CLOCK_REALTIME, &spec)
}
