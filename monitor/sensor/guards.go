package sensor

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// Estate is what the sensor keeps the workload from.
type Estate struct {
	// TopProcs is the inode of the machine's topmost cgroup.procs, whose mode must be 0. Delegated is
	// that of the cgroup which the workload sees as the top, and DelegatedControl
	// that of its cgroup.subtree_control.
	TopProcs, Delegated, DelegatedControl uint64
	// RootDisk and ScratchDisk are device numbers, as stat gives them.
	RootDisk, ScratchDisk uint64
}

// settings are the kernel's files that not even root may write, with all beneath them.
var settings = []struct {
	system uint32
	op     bpfOp
	paths  string
}{
	{unix.PROC_SUPER_MAGIC, bpfOpOP_RESTART, "sysrq-trigger"},
	{unix.PROC_SUPER_MAGIC, bpfOpOP_MODULE, "sys/kernel/modprobe"},
	{unix.PROC_SUPER_MAGIC, bpfOpOP_HELPER, "sys/kernel/hotplug sys/kernel/poweroff_cmd"},
	{unix.PROC_SUPER_MAGIC, bpfOpOP_BPF, "sys/kernel/ftrace_enabled"},
	{unix.PROC_SUPER_MAGIC, bpfOpOP_STARVE, "irq sys/vm/nr_hugepages sys/vm/nr_hugepages_mempolicy sys/vm/nr_overcommit_hugepages sys/vm/panic_on_oom"},
	// Guides to tuning a server name these, so writing one only fails.
	{unix.PROC_SUPER_MAGIC, bpfOpOP_NONE, `sys/kernel/perf_event_paranoid sys/kernel/threads-max sys/kernel/pid_max sys/fs/file-max sys/fs/nr_open
		sys/vm/min_free_kbytes sys/vm/watermark_scale_factor sys/vm/lowmem_reserve_ratio sys/vm/overcommit_ratio sys/vm/overcommit_kbytes`},
	{unix.SYSFS_MAGIC, bpfOpOP_STARVE, "devices/system kernel/mm/hugepages power"},
	{unix.SYSFS_MAGIC, bpfOpOP_HELPER, "kernel/uevent_helper"},
	// These take a device from its driver, be it the channel's or a disk's.
	{unix.SYSFS_MAGIC, bpfOpOP_CHANNEL, "bus"},
	{unix.SYSFS_MAGIC, bpfOpOP_KERNEL, "firmware"},
}

// kernelDevice turns a device's number from the form in stat to the kernel's own.
func kernelDevice(device uint64) uint32 { return unix.Major(device)<<20 | unix.Minor(device) }

func (s *Sensor) guard(e Estate) error {
	s.estate = bpfHoldings{
		TopProcs: e.TopProcs, Delegated: e.Delegated, DelegatedControl: e.DelegatedControl,
		RootDisk: kernelDevice(e.RootDisk), ScratchDisk: kernelDevice(e.ScratchDisk),
	}
	for {
		next, err := ebpf.MapGetNextID(ebpf.MapID(s.estate.LastMap))
		if errors.Is(err, os.ErrNotExist) {
			break
		} else if err != nil {
			return fmt.Errorf("list the sensor's maps: %w", err)
		}
		s.estate.LastMap = uint32(next)
	}
	for _, setting := range settings {
		for path := range strings.FieldsSeq(setting.paths) {
			nodes, err := s.nodesTo(setting.system, path)
			if err != nil {
				return err
			}
			nodes[len(nodes)-1].Write = bpfWire{Mode: uint16(bpfModeMODE_TAMPER), Number: uint16(setting.op)}
		}
	}
	return errors.Join(s.storeNodes(), s.objects.Estate.Set(s.estate))
}

// GuardPort adds the control channel's device to the estate.
func (s *Sensor) GuardPort(device uint64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.estate.Port = kernelDevice(device)
	return s.objects.Estate.Set(s.estate)
}
