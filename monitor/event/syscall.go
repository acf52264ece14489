package event

import (
	"slices"
	"strconv"
	"strings"
)

// SyscallName returns the name that the ABI gives a number, or one such as
// "syscall-999" if it gives none.
func SyscallName(i386 bool, number int) string {
	table := amd64Syscalls[:]
	if i386 {
		table = i386Syscalls[:]
	}
	if number >= 0 && number < len(table) && table[number] != "" {
		return table[number]
	}
	return "syscall-" + strconv.Itoa(number)
}

// SyscallNumbers returns the numbers of a call in each ABI, and none for an
// unknown name. A call and its i386 variants, such as setuid and setuid32, count
// as one, whichever of them is named.
func SyscallNumbers(name string) (amd64, i386 []int) {
	if !slices.Contains(amd64Syscalls[:], name) && !slices.Contains(i386Syscalls[:], name) {
		return nil, nil
	}
	find := func(table []string) (numbers []int) {
		for number, other := range table {
			if other != "" && SyscallFamily(other) == SyscallFamily(name) {
				numbers = append(numbers, number)
			}
		}
		return numbers
	}
	return find(amd64Syscalls[:]), find(i386Syscalls[:])
}

// SyscallNames returns the name of every call in either ABI, sorted.
func SyscallNames() []string {
	names := slices.Concat(amd64Syscalls[:], i386Syscalls[:])
	slices.Sort(names)
	return slices.Compact(names)[1:] // less the gaps
}

// SyscallFamily returns the x86-64 name of a call of which i386 has variants, and
// any other name as it is.
func SyscallFamily(name string) string {
	if family, ok := i386Variants[name]; ok {
		return family
	}
	if slices.Contains(amd64Syscalls[:], name) {
		return name
	}
	for _, suffix := range []string{"_time64", "_64", "64", "32"} {
		if family, ok := strings.CutSuffix(name, suffix); ok {
			return family
		}
	}
	return name
}

// i386Variants has those whose names are more than a suffix away. The calls that
// stand for many, socketcall and ipc, are variants of none.
var i386Variants = map[string]string{
	"_llseek": "lseek", "_newselect": "select", "fstatat64": "newfstatat", "mmap2": "mmap",
	"oldfstat": "fstat", "oldlstat": "lstat", "oldstat": "stat", "oldolduname": "uname", "olduname": "uname",
	"readdir": "getdents", "stime": "settimeofday", "ugetrlimit": "getrlimit", "umount": "umount2", "waitpid": "wait4",
	"nice": "setpriority", "signal": "rt_sigaction", "sigaction": "rt_sigaction", "sigpending": "rt_sigpending",
	"sigprocmask": "rt_sigprocmask", "sgetmask": "rt_sigprocmask", "ssetmask": "rt_sigprocmask",
	"sigreturn": "rt_sigreturn", "sigsuspend": "rt_sigsuspend", "vm86old": "vm86",
}
