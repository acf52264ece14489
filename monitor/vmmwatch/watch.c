//go:build ignore

// Watches the processes of one pid namespace, apart from its PID 1. It reads only
// types that are part of the x86-64 ABI, so the host needs neither BTF nor BPF LSM.

typedef unsigned char __u8;
typedef unsigned short __u16, __be16;
typedef unsigned int __u32, __be32, __wsum;
typedef unsigned long long __u64;
typedef short __s16;
typedef int __s32;
typedef long long __s64;

#include <bpf/bpf_helpers.h>

// The kernel lets only GPL-compatible programs read memory.
char LICENSE[] SEC("license") = "Dual MIT/GPL";

enum { BPF_MAP_TYPE_HASH = 1, BPF_MAP_TYPE_LPM_TRIE = 11 };

#define BPF_NOEXIST 1
#define BPF_F_NO_PREALLOC 1
#define AF_UNIX 1
#define SIGKILL 9
#define SIGSYS 31
#define SYS_SECCOMP 1
// O_WRONLY, O_RDWR, O_CREAT and O_TRUNC.
#define WRITING (01 | 02 | 0100 | 01000)
#define MAX_PATH 256

enum call {
	CALL_OPEN = 2,
	CALL_SOCKET = 41,
	CALL_SOCKETPAIR = 53,
	CALL_EXECVE = 59,
	CALL_CREAT = 85,
	CALL_OPENAT = 257,
	CALL_OPEN_BY_HANDLE_AT = 304,
	CALL_EXECVEAT = 322,
	CALL_IO_URING_SETUP = 425,
	CALL_OPENAT2 = 437,
};

struct registers {
	__u64 r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di, orig_ax;
};

struct siginfo {
	__s32 signal, error, code;
	__u64 address;
	__u32 call, arch;
};

struct bpf_pidns_info {
	__u32 pid, tgid;
};

struct name {
	__u32 bits;
	__u8 text[MAX_PATH];
};

struct anomaly {
	__s64 result;
	enum call call;
	// An open's flags, a socket's family, or a trapped call's architecture.
	__u32 argument;
	struct name path;
};

volatile const __u64 namespace_device, namespace_inode;
volatile const __u8 unix_sockets;

// The starts of the paths that may be opened, and whether for writing too.
struct {
	__uint(type, BPF_MAP_TYPE_LPM_TRIE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 64);
	__type(key, struct name);
	__type(value, __u8);
} expected SEC(".maps");

enum sign { SIGN_CALL, SIGN_TRAP };

// The first anomaly that each program saw.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 2);
	__type(key, enum sign);
	__type(value, struct anomaly);
} first SEC(".maps");

static __always_inline int watched(void)
{
	struct bpf_pidns_info ids;
	return !bpf_get_ns_current_pid_tgid(namespace_device, namespace_inode, &ids, sizeof(ids)) && ids.tgid != 1;
}

// The anomaly is stored first, so that whoever sees the process die finds the cause.
static __always_inline int condemn(enum sign sign, struct anomaly *a)
{
	bpf_map_update_elem(&first, &sign, a, BPF_NOEXIST);
	bpf_send_signal(SIGKILL);
	return 0;
}

// The VMM's own seccomp filter has trapped a call, such as the fork before an exec.
SEC("raw_tp/signal_generate")
int on_signal(__u64 *context)
{
	struct siginfo info;
	if (context[0] != SIGSYS || !watched() || bpf_probe_read_kernel(&info, sizeof(info), (void *)context[1]) || info.code != SYS_SECCOMP)
		return 0;
	struct anomaly a = {.call = info.call, .argument = info.arch};
	return condemn(SIGN_TRAP, &a);
}

// A call's end is traced even if seccomp refused it, which its start is not. By
// then the kernel has also paged in the path that it was given.
SEC("raw_tp/sys_exit")
int on_return(__u64 *context)
{
	struct registers r;
	if (!watched() || bpf_probe_read_kernel(&r, sizeof(r), (void *)context[0]))
		return 0;
	__u64 path = 0;
	__u32 argument = 0, call = r.orig_ax;
	switch (call) {
	case CALL_OPEN:
		path = r.di, argument = r.si;
		break;
	case CALL_OPENAT:
		path = r.si, argument = r.dx;
		break;
	case CALL_EXECVE:
	case CALL_CREAT:
		path = r.di;
		break;
	case CALL_EXECVEAT:
	case CALL_OPENAT2:
		path = r.si;
		break;
	case CALL_SOCKET:
	case CALL_SOCKETPAIR:
		argument = r.di;
		if (call == CALL_SOCKET && argument == AF_UNIX && unix_sockets)
			return 0;
		break;
	case CALL_OPEN_BY_HANDLE_AT:
	case CALL_IO_URING_SETUP: // a ring could open files and sockets unseen
		break;
	default:
		return 0;
	}

	struct anomaly a = {.result = context[1], .call = call, .argument = argument, .path.bits = MAX_PATH * 8};
	if (path)
		bpf_probe_read_user_str(a.path.text, MAX_PATH, (void *)path);
	else if (call == CALL_EXECVE || call == CALL_EXECVEAT)
		// It has succeeded, and only the new program's name is left.
		bpf_get_current_comm(a.path.text, 16);
	if (call == CALL_OPEN || call == CALL_OPENAT) {
		__u8 *writable = bpf_map_lookup_elem(&expected, &a.path);
		if (writable && (*writable || !(argument & WRITING)))
			return 0;
	}
	return condemn(SIGN_CALL, &a);
}
