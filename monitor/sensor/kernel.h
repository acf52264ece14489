// The few kernel types that the sensor reads. The loader finds each field's
// real offset in the running kernel's BTF, so only names and types matter.
#pragma once

typedef unsigned char __u8;
typedef unsigned short __u16, __be16;
typedef unsigned int __u32, __be32, __wsum;
typedef unsigned long long __u64;
typedef short __s16;
typedef int __s32;
typedef long long __s64;

enum {
	BPF_MAP_TYPE_HASH = 1, BPF_MAP_TYPE_PERCPU_ARRAY = 6, BPF_MAP_TYPE_LRU_HASH = 9, BPF_MAP_TYPE_SK_STORAGE = 24,
	BPF_MAP_TYPE_RINGBUF = 27, BPF_MAP_TYPE_INODE_STORAGE = 28, BPF_MAP_TYPE_TASK_STORAGE = 29,
	BPF_NOEXIST = 1, BPF_F_NO_PREALLOC = 1, BPF_LOCAL_STORAGE_GET_F_CREATE = 1, BPF_MAX_LOOPS = 1 << 23,
	BPF_PROG_LOAD = 5, BPF_LINK_GET_FD_BY_ID = 30, BPF_RB_AVAIL_DATA = 0, BPF_RB_FORCE_WAKEUP = 2,

	EPERM = 1, ENOMEM = 12, EACCES = 13, EEXIST = 17, ERESTARTSYS = 512, ERESTARTNOINTR = 513,

	FMODE_READ = 1, FMODE_WRITE = 2, MAY_WRITE = 2, O_TRUNC = 01000, RENAME_EXCHANGE = 2,
	S_IFMT = 0170000, S_IFIFO = 0010000, S_IFCHR = 0020000, S_IFBLK = 0060000, S_IFREG = 0100000, S_IFSOCK = 0140000,
	PROC_SUPER_MAGIC = 0x9fa0, SYSFS_MAGIC = 0x62656572, CGROUP2_SUPER_MAGIC = 0x63677270, SOCKFS_MAGIC = 0x534f434b,
	MNT_INTERNAL = 0x4000, MS_REMOUNT = 0x20, MS_BIND = 0x1000, MS_MOVE = 0x2000, MS_PROPAGATION = 0x1e0000,

	PF_IO_WORKER = 0x10, PF_KTHREAD = 0x200000, TS_COMPAT = 2, SIGNAL_GROUP_EXIT = 4, SIGSTOP = 19,
	CLONE_NEWTIME = 0x80, CLONE_THREAD = 0x10000, CLONE_NAMESPACES = 0x7e020000,
	PTRACE_TRACEME = 0, PTRACE_ATTACH = 16, PTRACE_SEIZE = 0x4206, PTRACE_MODE_ATTACH = 2,
	SCHED_FIFO = 1, SCHED_RR = 2, SCHED_DEADLINE = 6, SCHED_RESET_ON_FORK = 0x40000000, RLIMIT_RTPRIO = 14,
	CAP_DAC_OVERRIDE = 1, CAP_DAC_READ_SEARCH = 2, CAP_SYS_MODULE = 16, CAP_SYS_ADMIN = 21, CAP_SYS_BOOT = 22, CAP_SYS_NICE = 23, CAP_PERFMON = 38, CAP_BPF = 39,

	AF_UNIX = 1, AF_INET = 2, AF_INET6 = 10, AF_NETLINK = 16, AF_PACKET = 17, AF_VSOCK = 40,
	SOCK_STREAM = 1, SOCK_DGRAM = 2, NETLINK_ROUTE = 0,
	IPPROTO_ICMP = 1, IPPROTO_TCP = 6, IPPROTO_UDP = 17, IPPROTO_ICMPV6 = 58, IPPROTO_SCTP = 132, IPPROTO_UDPLITE = 136, IPPROTO_MPTCP = 262,
	TCP_ESTABLISHED = 1, TCP_TIME_WAIT = 6, TCP_NEW_SYN_RECV = 12, TCP_SYN = 2,
	ETH_HLEN = 14, ETH_P_IP = 0x0800, ETH_P_ARP = 0x0806, ETH_P_IPV6 = 0x86dd,
};

#define MNT_NS_INTERNAL ((void *)-22)
#define MS_MGC_MSK 0xffff0000ULL
#define MS_MGC_VAL 0xc0ed0000ULL

enum bpf_prog_type {
	BPF_PROG_TYPE_SOCKET_FILTER = 1, BPF_PROG_TYPE_CGROUP_SKB = 8, BPF_PROG_TYPE_CGROUP_DEVICE = 15, BPF_PROG_TYPE_SK_REUSEPORT = 21,
};

enum lockdown_reason { LOCKDOWN_HIBERNATION, LOCKDOWN_XFRM_SECRET };

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

typedef struct { int counter; } atomic_t;
typedef struct { __u32 val; } kuid_t;
typedef struct { __u32 val; } kgid_t;
typedef struct { __u64 val; } kernel_cap_t;

struct hlist_node { struct hlist_node *next; };
struct hlist_head { struct hlist_node *first; };
struct qstr { const unsigned char *name; };
struct file_system_type { const char *name; };

struct super_block {
	__u32 s_dev;
	unsigned long s_magic;
	struct file_system_type *s_type;
};

struct inode {
	__u16 i_mode;
	kuid_t i_uid;
	__u32 i_rdev;
	unsigned long i_ino;
	struct super_block *i_sb;
};

struct dentry {
	struct dentry *d_parent;
	struct qstr d_name;
	struct inode *d_inode;
	struct super_block *d_sb;
};

struct vfsmount { int mnt_flags; };

struct mount {
	struct vfsmount mnt;
	struct mnt_namespace *mnt_ns;
};

struct path {
	struct vfsmount *mnt;
	struct dentry *dentry;
};

struct file {
	unsigned int f_mode, f_flags;
	struct inode *f_inode;
	struct path f_path;
	void *private_data;
};

struct fdtable { struct file **fd; };
struct files_struct { struct fdtable *fdt; };
struct linux_binprm { struct file *file; };
struct mm_struct { unsigned long arg_start, arg_end; };
struct rlimit { unsigned long rlim_max; };
struct thread_info { __u32 status; };
struct pt_regs { unsigned long bp, bx, r10, r9, r8, cx, dx, si, di, orig_ax; };
struct bpf_prog { enum bpf_prog_type type; };
struct bpf_map { __u32 id; };

struct pid {
	unsigned int level;
	struct hlist_head tasks[4];
};

struct proc_inode {
	struct pid *pid;
	struct inode vfs_inode;
};

struct user_namespace { int level; };
struct nsproxy { struct mnt_namespace *mnt_ns; };

struct cred {
	kuid_t uid, euid;
	kgid_t egid;
	kernel_cap_t cap_permitted, cap_effective;
	struct user_namespace *user_ns;
};

struct signal_struct {
	atomic_t live;
	int group_exit_code;
	unsigned int flags;
};

struct task_struct {
	struct thread_info thread_info;
	unsigned int flags;
	int pid, tgid;
	int exit_code;
	char comm[16];
	const struct cred *real_cred, *cred;
	struct mm_struct *mm;
	struct files_struct *files;
	struct nsproxy *nsproxy;
	struct signal_struct *signal;
	struct pid *thread_pid;
	struct hlist_node pid_links[4];
	struct task_struct *real_parent, *group_leader;
};

struct in6_addr { __u8 bytes[16]; };

struct sock_common {
	__be32 skc_daddr, skc_rcv_saddr;
	__be16 skc_dport;
	__u16 skc_num, skc_family;
	unsigned char skc_state;
	struct in6_addr skc_v6_daddr, skc_v6_rcv_saddr;
};

struct sock {
	struct sock_common __sk_common;
	__u16 sk_type, sk_protocol;
};

struct socket { struct sock *sk; };
struct sockaddr_un { __u16 sun_family; };

struct unix_address {
	int len;
	struct sockaddr_un name[];
};

struct unix_sock { struct unix_address *addr; };
struct device { struct device *parent; };
struct net_device { struct device dev; };

struct sk_buff {
	struct net_device *dev;
	struct sock *sk;
	unsigned int len, data_len;
	unsigned char *data;
};

#pragma clang attribute pop
