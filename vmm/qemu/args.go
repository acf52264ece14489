package qemu

import (
	"fmt"
	"strconv"
	"strings"

	"amberlab/vmm"
	"amberlab/vmm/network"
)

// The descriptors that QEMU is started with.
const (
	monitorFD = 3 + iota
	controlFD
	tapFD
	stateFD
)

// The machine's files in its jail.
const (
	kernelFile = "kernel"
	initrdFile = "initrd"
	rootFile   = "root"
	diskFile   = "disk"
	memoryFile = "memory"
)

// ramBlock is the guest RAM's name in QEMU, and in its migration stream.
const ramBlock = "ram"

// RestoreArgs returns the command line of a restore, so that a benchmark can start
// the same machine without this driver.
func (d *Driver) RestoreArgs(spec vmm.Spec) []string { return d.args(spec, true) }

func (d *Driver) args(spec vmm.Spec, restore bool) []string {
	accel, cpu, kernelArgs := "kvm", "host", "console=ttyS0 pci=off reboot=t"
	if d.identity.Accelerator == vmm.AccelEmulated {
		accel, cpu = "tcg,tb-size=256", "max"
		if !restore {
			// A boot patches the kernel's code thousands of times. With a thread for
			// each vCPU, QEMU can keep a stale translation of a patch, and the guest panics.
			accel += ",thread=single"
			// An emulated guest is too unevenly paced to time its own clock, which
			// is the host's cycle counter. Only a boot reads these.
			kernelArgs += fmt.Sprintf(" tsc=reliable tsc_early_khz=%d no_timer_check", cycleCounterKHz())
			// Before QEMU 8, cmpxchg16b can leave garbage in the flags. The kernel uses it for
			// most allocations, and panics if an interrupt comes just then. Programs still have it.
			kernelArgs += " clearcpuid=cx16"
		}
	}
	memory := fmt.Sprintf("memory-backend-ram,id=%s,size=%d", ramBlock, spec.Memory)
	if restore {
		memory = fmt.Sprintf("memory-backend-file,id=%s,size=%d,mem-path=%s,share=off", ramBlock, spec.Memory, memoryFile)
	}
	args := []string{
		"./" + Program, "-L", ".", "-nodefaults", "-no-user-config", "-display", "none", "-no-reboot", "-S",
		"-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny",
		// No page of one guest may be merged with another's.
		"-machine", "microvm,acpi=on,rtc=on,mem-merge=off,dump-guest-core=off,memory-backend=" + ramBlock,
		"-accel", accel, "-cpu", cpu, "-smp", strconv.Itoa(spec.CPUs),
		"-m", fmt.Sprintf("%dM", spec.Memory>>20), "-object", memory,
		"-kernel", kernelFile, "-initrd", initrdFile, "-append", strings.TrimSpace(kernelArgs + " " + spec.KernelArgs),
		"-chardev", "stdio,id=console,signal=off", "-serial", "chardev:console",
		"-chardev", fmt.Sprintf("socket,id=monitor,fd=%d", monitorFD), "-mon", "chardev=monitor,mode=control",
		"-chardev", fmt.Sprintf("socket,id=control,fd=%d,server=on,wait=off", controlFD),
		"-drive", "id=root,if=none,format=raw,readonly=on,file.locking=off,file=" + rootFile,
		// The disk matters only as a part of a snapshot, so flushes would be wasted.
		"-drive", "id=disk,if=none,format=raw,cache=unsafe,werror=report,file=" + diskFile,
		"-netdev", fmt.Sprintf("tap,id=net,fd=%d", tapFD),
		"-global", "virtio-mmio.force-legacy=off",
	}
	// The guest names its disks in this order.
	for _, device := range []string{
		"virtio-blk-device,drive=root",
		"virtio-blk-device,drive=disk",
		"virtio-net-device,netdev=net,guest_announce=off,mac=" + network.GuestMAC.String(),
		"virtio-rng-device",
		"virtio-serial-device,max_ports=2",
		"virtserialport,chardev=control,name=" + spec.Control.SerialName,
	} {
		args = append(args, "-device", device)
	}
	if restore {
		// QEMU would announce the guest's move on its behalf, in frames that it never sent.
		args = append(args, "-global", "migration.announce-rounds=0", "-incoming", fmt.Sprintf("fd:%d", stateFD))
	}
	return args
}
