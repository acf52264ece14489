package event

import (
	"fmt"
	"slices"
	"testing"
)

func TestSyscallNumbers(t *testing.T) {
	for name, want := range map[string]string{
		"read": "[0] [3]", "ptrace": "[101] [26]", "mseal": "[462] [462]",
		"setuid": "[105] [23 213]", "setuid32": "[105] [23 213]", "mmap": "[9] [90 192]", "stat": "[4] [18 106 195]",
		"futex": "[202] [240 422]", "clock_settime": "[227] [264 404]", "fadvise64": "[221] [250 272]", "umount2": "[166] [22 52]",
		"getdents64": "[217] [220]", "accept": "[43] []", "socketcall": "[] [102]",
		"": "[] []", "read32": "[] []", "syscall-999": "[] []",
	} {
		if got := fmt.Sprint(SyscallNumbers(name)); got != want {
			t.Errorf("%q: got %s, want %s", name, got, want)
		}
	}
	names := SyscallNames()
	for _, name := range names {
		if !slices.Contains(names, SyscallFamily(name)) || name == "" {
			t.Errorf("%q is a variant of %q, which is no call", name, SyscallFamily(name))
		}
	}
}

func TestSyscallName(t *testing.T) {
	got := fmt.Sprintln(SyscallName(false, 59), SyscallName(true, 11), SyscallName(false, 400), SyscallName(true, 999), SyscallName(false, -1))
	if got != "execve execve syscall-400 syscall-999 syscall--1\n" {
		t.Error(got)
	}
}
