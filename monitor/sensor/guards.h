// Self-protection: what not even root may do. Files are guarded in files.h, and
// the control channel's socket in sockets.h.

// What envd tells the sensor of itself.
struct holdings {
	// The inodes of the machine's topmost cgroup.procs, of the folder that is
	// delegated to the workload, and of that folder's cgroup.subtree_control.
	__u64 top_procs, delegated, delegated_control;
	// Device numbers, as the kernel keeps them.
	__u32 root_disk, scratch_disk, port;
	// Maps are numbered in order, and the sensor's came first.
	__u32 last_map;
} estate;

// The probe sets this to envd's mount namespace.
__u64 envd_mounts;

static __noinline int tamper_with(enum op op, struct path *path)
{
	struct record *r = begin(KIND_TAMPER, op);
	if (!r)
		return -EPERM;
	add_ancestors(r);
	add_call(r);
	if (path)
		add_path(r, &r->h.path_len, path);
	submit(&trips, r);
	return -EPERM;
}

// tamper refuses an act of the workload, and stops it.
static __always_inline int tamper(enum op op)
{
	return watched() ? verdict(tamper_with(op, 0)) : 0;
}

// refuse is for what ordinary programs try too, and can do without.
static __always_inline int refuse(void) { return watched() ? -EPERM : 0; }

// The kernel's threads are in the machine's own namespaces, and do envd's I/O.
static __always_inline int vital(struct task_struct *task) { return task->tgid == 1 || task->flags & PF_KTHREAD; }

SEC("lsm/task_kill")
int BPF_PROG(guard_signal, struct task_struct *target, void *info, int signal)
{
	return target->tgid == 1 && signal ? tamper(OP_SIGNAL) : 0;
}

// A file can be told to send any signal to any process. This runs in interrupts,
// where the current task says nothing of who did that.
SEC("lsm/file_send_sigiotask")
int BPF_PROG(guard_io_signal, struct task_struct *target)
{
	if (target->tgid != 1)
		return 0;
	struct header h = {.ns = bpf_ktime_get_ns(), .kind = KIND_TAMPER, .op = OP_SIGNAL};
	output(&trips, &h, sizeof(h));
	return -EPERM;
}

SEC("lsm/ptrace_access_check")
int BPF_PROG(on_trace, struct task_struct *target, unsigned int mode)
{
	int control = mode & PTRACE_MODE_ATTACH;
	if (in_envd(target) && control)
		return tamper(OP_TRACE);
	// ps, lsof and package scripts look at every process.
	if (in_envd(target) || vital(target))
		return refuse();
	struct record *r;
	if (!control || !watched() || !(r = begin(KIND_TRACE, OP_NONE)))
		return 0;
	add_call(r);
	r->h.value = target->tgid;
	return submit(&events, r);
}

// envd would take the stops of a child that it traced for that child's end.
SEC("lsm/ptrace_traceme")
int BPF_PROG(guard_tracer, struct task_struct *parent)
{
	return parent->tgid == 1 ? -EPERM : 0;
}

#define GUARD_PRIORITY(hook)                                        \
	SEC("lsm/task_" #hook)                                      \
	int BPF_PROG(guard_##hook, struct task_struct *target)      \
	{                                                           \
		return vital(target) ? tamper(OP_STARVE) : 0;       \
	}

GUARD_PRIORITY(setnice)
GUARD_PRIORITY(setscheduler)
GUARD_PRIORITY(setioprio)

SEC("lsm/task_setrlimit")
int BPF_PROG(guard_limit, struct task_struct *target, unsigned int resource, struct rlimit *limit)
{
	if (vital(target))
		return tamper(OP_STARVE);
	// With this raised, a real-time policy would need no capability.
	return resource == RLIMIT_RTPRIO && limit->rlim_max ? refuse() : 0;
}

// Browsers and sound servers ask unprompted for a low round-robin priority, and do without.
static __always_inline int deny_real_time(__u32 policy, void *priority_at)
{
	__u32 priority = 0;
	bpf_probe_read_user(&priority, sizeof(priority), priority_at);
	policy &= ~SCHED_RESET_ON_FORK;
	if (policy == SCHED_FIFO || policy == SCHED_DEADLINE || (policy == SCHED_RR && priority >= 50))
		return tamper(OP_STARVE);
	return policy == SCHED_RR ? refuse() : 0;
}

// Moving a process asks for the right to write cgroup.procs in the group that
// holds both ends. For a move into or out of the workload, that is the topmost.
// Its mode is 0, so even root must ask for a capability. This reports that, and guard_cgroup refuses it.
// The hook on permissions would say so directly, but runs for every name in every path.
SEC("fentry/capable_wrt_inode_uidgid")
int BPF_PROG(on_override, void *idmap, struct inode *inode)
{
	struct life *life = life_of(self());
	int top = inode->i_ino == estate.top_procs && inode->i_sb->s_magic == CGROUP2_SUPER_MAGIC;
	if (life)
		life->at_top_cgroup = top;
	if (top)
		tamper(OP_CGROUP);
	return 0;
}

static __always_inline int guard_cgroup(void)
{
	struct life *life = life_of(self());
	return !life || life->at_top_cgroup ? refuse() : 0;
}

// Some acts have no hook of their own, or none that comes soon enough, but ask
// for a capability. The call that asks says which act it is.
SEC("lsm/capable")
int BPF_PROG(guard_capability, void *cred, void *namespace, int capability)
{
	if (capability == CAP_DAC_OVERRIDE)
		return guard_cgroup();
	const __u64 guarded = 1ULL << CAP_SYS_MODULE | 1ULL << CAP_SYS_BOOT | 1ULL << CAP_DAC_READ_SEARCH |
			      1ULL << CAP_SYS_NICE | 1ULL << CAP_PERFMON | 1ULL << CAP_SYS_ADMIN;
	if (!(guarded >> (capability & 63) & 1))
		return 0;
	struct pt_regs *regs = registers();
	enum role role = roles[bounded_call(regs)];
	__u32 policy = 0;
	switch (capability) {
	case CAP_SYS_MODULE:
		return role == ROLE_MODULE ? tamper(OP_MODULE) : 0;
	case CAP_SYS_BOOT:
		// In a container, reboot only ends that container. kexec asks locked_down.
		return self()->thread_pid->level ? 0 : tamper(OP_RESTART);
	case CAP_DAC_READ_SEARCH:
		// A handle reaches any inode of a file system, outside what is mounted.
		return role == ROLE_HANDLE ? tamper(OP_DISK) : 0;
	case CAP_SYS_NICE:
		if (role == ROLE_SET_POLICY)
			return verdict(deny_real_time(SECOND(regs), (void *)ARGUMENT(regs, dx, dx)));
		if (role != ROLE_SET_SCHEDULING)
			return 0;
		// Another thread could have changed this, so it only decides what is reported.
		bpf_probe_read_user(&policy, sizeof(policy), (void *)SECOND(regs) + 4);
		deny_real_time(policy, (void *)SECOND(regs) + 20);
		return refuse();
	case CAP_PERFMON:
	case CAP_SYS_ADMIN:
		// Either would let a program or a counter read the kernel's memory, and
		// fanotify hand out the files of the overlay's upper layer.
		return role == ROLE_OBSERVE || role == ROLE_HANDLE || (role == ROLE_BPF && (__u32)FIRST(regs) == BPF_PROG_LOAD) ? refuse() : 0;
	}
	return 0;
}

// The kernel asks this before anything that would let root read or change it.
SEC("lsm/locked_down")
int BPF_PROG(guard_kernel, enum lockdown_reason what)
{
	// Reading /sys/power or listing IPsec state asks these.
	if (what == bpf_core_enum_value(enum lockdown_reason, LOCKDOWN_HIBERNATION) ||
	    what == bpf_core_enum_value(enum lockdown_reason, LOCKDOWN_XFRM_SECRET))
		return refuse();
	return tamper(OP_KERNEL);
}

// A container runtime needs these, and they reach only its own sockets and cgroups.
static __always_inline int harmless(__u32 type)
{
	return type == BPF_PROG_TYPE_SOCKET_FILTER || type == BPF_PROG_TYPE_SK_REUSEPORT ||
	       type == BPF_PROG_TYPE_CGROUP_DEVICE || type == BPF_PROG_TYPE_CGROUP_SKB;
}

SEC("lsm/bpf")
int BPF_PROG(guard_bpf, int command, void *attributes)
{
	// The kernel refuses anyone else, just after this.
	const struct cred *cred = self()->cred;
	if (cred->user_ns->level || !(cred->cap_effective.val & (1ULL << CAP_BPF | 1ULL << CAP_SYS_ADMIN)))
		return 0;
	__u32 type = 0;
	bpf_probe_read_kernel(&type, sizeof(type), attributes);
	return command == BPF_LINK_GET_FD_BY_ID || (command == BPF_PROG_LOAD && !harmless(type)) ? tamper(OP_BPF) : 0;
}

SEC("lsm/bpf_prog")
int BPF_PROG(guard_program, struct bpf_prog *program)
{
	return harmless(program->type) ? 0 : tamper(OP_BPF);
}

SEC("lsm/bpf_map")
int BPF_PROG(guard_map, struct bpf_map *map)
{
	return map->id <= estate.last_map ? tamper(OP_BPF) : 0;
}

static __always_inline int lab_disk(__u32 device) { return device == estate.root_disk || device == estate.scratch_disk; }

SEC("lsm/sb_kern_mount")
int BPF_PROG(guard_mount, struct super_block *system)
{
	return lab_disk(system->s_dev) ? tamper(OP_DISK) : 0;
}

// In envd's mount namespace, this would change the root of envd and of all that it starts.
SEC("lsm/sb_pivotroot")
int BPF_PROG(guard_root)
{
	return (__u64)BPF_CORE_READ(self(), nsproxy, mnt_ns) == envd_mounts ? refuse() : 0;
}

// A program that the kernel starts, such as a core dump's reader, would be
// outside the workload's cgroup. Only such a one has no identity.
SEC("lsm/bprm_check_security")
int BPF_PROG(guard_helper, struct linux_binprm *program)
{
	if (life_of(self()) || !watched())
		return 0;
	return verdict(tamper_with(OP_HELPER, &program->file->f_path));
}
