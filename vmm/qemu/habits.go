package qemu

import "amberlab/vmm"

// Habits implements vmm.Habitual. QEMU opens its disks again when it is saved or
// resumed. The rest are for its libraries: a new thread's heap, trimming one,
// entropy, and the time in a message.
func (d *Driver) Habits() vmm.Habits {
	return vmm.Habits{
		Reads: []string{
			rootFile, "/sys/devices/system/cpu/online", "/sys/devices/system/cpu/possible", "/sys/devices/system/cpu", "/proc/stat",
			"/proc/sys/vm/overcommit_memory", "/sys/kernel/mm/transparent_hugepage/hpage_pmd_size", "/dev/urandom", "/etc/localtime",
		},
		Writes: []string{diskFile},
	}
}
