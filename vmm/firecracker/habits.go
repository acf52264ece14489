package firecracker

import "amberlab/vmm"

// Habits implements vmm.Habitual. The VMM looks for the time zone when it first
// logs, and for the rest when the guest first asks for entropy. Of those, only
// /dev/urandom is in its chroot. It makes a Unix socket there when the guest
// connects to a vsock port.
func (d *Driver) Habits() vmm.Habits {
	return vmm.Habits{
		Reads:       []string{"/etc/localtime", "/dev/urandom", "/dev/sysgenid", "/proc/sys/crypto/fips_enabled", "/sys/devices/system/cpu/"},
		Writes:      []string{savedMemoryFile, savedStateFile, spilledState},
		UnixSockets: true,
	}
}
