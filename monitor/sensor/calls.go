package sensor

import (
	"errors"
	"fmt"

	"amberlab/monitor/event"
)

// The table of calls has those of x86-64, then those of i386, then a place for none.
const (
	callsPerABI = 512
	callTable   = 2*callsPerABI + 1
)

var roles = map[bpfRole][]string{
	bpfRoleROLE_OPEN:           {"open", "creat"},
	bpfRoleROLE_OPEN_AT:        {"openat", "openat2"},
	bpfRoleROLE_PTRACE:         {"ptrace"},
	bpfRoleROLE_CLONE:          {"clone"},
	bpfRoleROLE_CLONE3:         {"clone3"},
	bpfRoleROLE_SET_POLICY:     {"sched_setscheduler"},
	bpfRoleROLE_SET_SCHEDULING: {"sched_setattr"},
	bpfRoleROLE_MODULE:         {"init_module", "finit_module", "delete_module"},
	bpfRoleROLE_HANDLE:         {"open_by_handle_at"},
	bpfRoleROLE_BPF:            {"bpf"},
	bpfRoleROLE_OBSERVE:        {"perf_event_open", "fanotify_init"},
	bpfRoleROLE_REPORT: {
		"add_key", "chroot", "fsmount", "fsopen", "io_uring_setup", "ioperm", "iopl", "kexec_file_load",
		"kexec_load", "keyctl", "memfd_create", "modify_ldt", "mount", "pivot_root", "reboot", "request_key", "setns",
		"swapon", "umount2", "unshare", "userfaultfd",
	},
}

// places returns where a call is in the table of calls.
func places(name string) ([]int, error) {
	all, i386 := event.SyscallNumbers(name)
	for _, number := range i386 {
		all = append(all, callsPerABI+number)
	}
	if len(all) == 0 {
		return nil, fmt.Errorf("there is no system call %q", name)
	}
	return all, nil
}

func (s *Sensor) assignRoles() (errs error) {
	var table [callTable]uint8
	for role, names := range roles {
		for _, name := range names {
			all, err := places(name)
			errs = errors.Join(errs, err)
			for _, place := range all {
				table[place] = uint8(role)
			}
		}
	}
	return errors.Join(errs, s.objects.Roles.Set(table))
}

// ReportEveryCall makes an event of each system call that returns, or ends that.
func (s *Sensor) ReportEveryCall(on bool) error {
	var value uint32
	if on {
		value = 1
	}
	return s.objects.EveryCall.Set(value)
}
