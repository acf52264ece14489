// A process's birth, programs, privileges and end.

struct program {
	__s32 len;
	char path[MAX_PATH];
};

// Carries the resolved path from the hook that may ask for it to the
// tracepoint that can see the arguments.
struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct program);
} programs SEC(".maps");

// Threads that end together can each find themselves the last.
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 256);
	__type(key, __u32);
	__type(value, __u8);
} exited SEC(".maps");

__u32 born;
// The origin of the command that envd starts next.
__u32 next_origin;
// The thread of envd that starts an investigator's commands. It is 0 in a live run.
__u32 investigator_thread;

SEC("lsm/task_alloc")
int BPF_PROG(on_task, struct task_struct *child, __u64 flags)
{
	struct task_struct *task = self();
	struct life *parent = life_of(task), life = {.starting = !parent};
	if (parent) {
		life.id = parent->id;
		if (life.id.process && !(flags & CLONE_THREAD)) {
			life.id.parent = life.id.process;
			life.id.process = __sync_fetch_and_add(&born, 1) + 1;
		}
	} else if (task->tgid != 1 || flags & CLONE_THREAD) {
		return 0;
	} else if (task->pid != investigator_thread) {
		life.id.tree = life.id.process = __sync_fetch_and_add(&born, 1) + 1;
		life.id.origin = next_origin;
	}
	return bpf_task_storage_get(&lives, child, &life, BPF_LOCAL_STORAGE_GET_F_CREATE) ? 0 : -ENOMEM;
}

SEC("tp_btf/sched_process_fork")
int BPF_PROG(on_fork, struct task_struct *parent, struct task_struct *child)
{
	struct header h;
	if (child->pid != child->tgid)
		return 0;
	describe(&h, child);
	h.kind = KIND_FORK;
	if (h.id.process)
		output(&events, &h, sizeof(h));
	return 0;
}

SEC("lsm/bprm_committed_creds")
int BPF_PROG(on_program, struct linux_binprm *bprm)
{
	struct life *life = life_of(self());
	if (life)
		life->starting = 0;
	struct program *p = watched() ? bpf_task_storage_get(&programs, self(), 0, BPF_LOCAL_STORAGE_GET_F_CREATE) : 0;
	if (p)
		p->len = bpf_d_path(&bprm->file->f_path, p->path, MAX_PATH);
	return 0;
}

static __always_inline void add_standard_input(struct record *r)
{
	struct file **table = BPF_CORE_READ(self(), files, fdt, fd), *input = 0;
	bpf_probe_read_kernel(&input, sizeof(input), table);
	if (input && BPF_CORE_READ(input, f_inode, i_sb, s_magic) == SOCKFS_MAGIC) {
		struct socket *socket = BPF_CORE_READ(input, private_data);
		add_ends(r, BPF_CORE_READ(socket, sk));
	}
}

SEC("tp_btf/sched_process_exec")
int BPF_PROG(on_exec)
{
	struct task_struct *task = self();
	struct record *r;
	if (!watched() || !(r = begin(KIND_EXEC, OP_NONE)))
		return 0;
	add_ancestors(r);

	struct program *p = bpf_task_storage_get(&programs, task, 0, 0);
	if (p && p->len > 0)
		add_text(r, &r->h.path_len, p->path, MAX_PATH);
	else
		r->h.flags |= FLAG_TRUNCATED;
	bpf_task_storage_delete(&programs, task);
	add_standard_input(r);

	// The new program has not run yet, so it cannot have changed these.
	void *to = room(r, MAX_ARGS);
	__u64 size = task->mm->arg_end - task->mm->arg_start;
	barrier_var(size);
	if (size > MAX_ARGS) {
		size = MAX_ARGS;
		r->h.flags |= FLAG_TRUNCATED;
	}
	if (bpf_probe_read_user(to, size, (void *)task->mm->arg_start))
		r->h.flags |= FLAG_TRUNCATED;
	else
		r->h.data_len += size;
	return submit(&events, r);
}

// Every change of credentials ends here, also one that no system call offers.
SEC("fentry/commit_creds")
int BPF_PROG(on_credentials, struct cred *new)
{
	struct task_struct *task = self();
	const struct cred *old = task->real_cred;
	enum op op = address(new->user_ns) != address(old->user_ns) ? OP_NAMESPACE :
		     new->euid.val != old->euid.val ? OP_USER :
		     new->egid.val != old->egid.val ? OP_GROUP :
		     new->cap_permitted.val & ~old->cap_permitted.val ? OP_CAPABILITIES : OP_NONE;
	struct record *r;
	if (!op || !watched() || in_envd(task) || !(r = begin(KIND_PRIVILEGE, op)))
		return 0;
	add_call(r);
	r->h.value = new->euid.val;
	return submit(&events, r);
}

SEC("tp_btf/sched_process_exit")
int BPF_PROG(on_exit)
{
	struct task_struct *task = self();
	struct record *r;
	__u8 one = 1;
	if (task->signal->live.counter || !watched() || !(r = begin(KIND_EXIT, OP_NONE)))
		return 0;
	if (!r->h.id.process || (int)bpf_map_update_elem(&exited, &r->h.id.process, &one, BPF_NOEXIST) == -EEXIST)
		return 0;
	int own = task->exit_code, group = task->signal->group_exit_code;
	r->h.value = task->signal->flags & SIGNAL_GROUP_EXIT ? group : own;
	return submit(&events, r);
}
