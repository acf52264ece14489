// Records, and who made them.

#define MAX_ANCESTORS 16
#define MAX_PATH 4096
#define MAX_ARGS 16384
#define MAX_NAME 256

enum kind {
	KIND_EXEC = 1, KIND_EXIT, KIND_OPEN, KIND_CONNECT, KIND_CANARY, KIND_PROBE, KIND_LOSS,
	KIND_FORK, KIND_WRITE, KIND_CREATE, KIND_RENAME, KIND_UNLINK, KIND_LINK, KIND_CHMOD, KIND_SOCKET,
	KIND_LISTEN, KIND_SEND, KIND_PRIVILEGE, KIND_TRACE, KIND_MOUNT, KIND_SYSCALL, KIND_TRIP, KIND_TAMPER,
};

enum op {
	OP_NONE, OP_READ, OP_WRITE, OP_SYSCALL, OP_TRUNCATE, OP_FOLDER, OP_DEVICE, OP_FIFO, OP_SOCKET,
	OP_MOVE, OP_EXCHANGE, OP_HARD, OP_SYMBOLIC, OP_MODE, OP_OWNER, OP_ATTRIBUTE,
	OP_NAMESPACE, OP_USER, OP_GROUP, OP_CAPABILITIES, OP_MOUNT, OP_BIND, OP_REMOUNT, OP_PROPAGATION,
	OP_SIGNAL, OP_TRACE, OP_STARVE, OP_BPF, OP_CGROUP, OP_MODULE, OP_KERNEL, OP_DISK, OP_CHANNEL, OP_RESTART, OP_HELPER,
};

enum flag {
	FLAG_READ = 1, FLAG_WRITE = 2, FLAG_TRUNCATED = 4,
	// The header's call is set.
	FLAG_CALL = 8,
	// The data starts with a struct flow.
	FLAG_FLOW = 16,
	// The path is a list of names from the file upwards, each ended by a NUL.
	FLAG_UPWARDS = 32,
	// The header's detail is a device number.
	FLAG_CHAR = 64, FLAG_BLOCK = 128,
};

struct identity {
	__u32 process, parent, tree;
	// The host's own number for the command that began the tree.
	__u32 origin;
};

// A record is a header, its ancestors, path_len bytes of path and data_len
// bytes of data. Snapshots keep the sensor that they were made with, so this
// layout only changes with envd's protocol version.
struct header {
	__u64 ns;
	__u32 pid, ppid, uid;
	struct identity id;
	// What these hold depends on the kind: decode.go reads them.
	__u32 value, detail;
	__u8 comm[16];
	__u8 kind, op;
	__u16 flags;
	// The system call's place in the table of calls.
	__u16 call;
	__u16 ancestors, path_len, data_len;
};

struct ancestor {
	__u32 pid;
	__u8 comm[16];
};

struct record {
	struct header h;
	__u8 tail[MAX_ANCESTORS * sizeof(struct ancestor) + MAX_PATH + MAX_ARGS + 2 * MAX_NAME];
};

// envd lets records gather, unless there are so many that they might not fit.
enum ring { RING_CROWDED = 256 << 10, RING_SIZE = 4 << 20 };

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, RING_SIZE);
} events SEC(".maps");

// What stops the workload has a ring of its own, which no flood of events can fill.
struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 256 << 10);
} trips SEC(".maps");

// A program that may run in an interrupt must not use this.
struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct record);
} scratch SEC(".maps");

struct life {
	// An investigator's has the process number 0.
	struct identity id;
	// A command has envd's memory and descriptors from its start until its exec.
	__u32 starting;
	// The last inode whose mode it asked to override was the topmost cgroup.procs.
	__u32 at_top_cgroup;
};

// Every task that descends from envd is in here.
struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct life);
} lives SEC(".maps");

__u64 lost;

extern int bpf_path_d_path(struct path *path, char *buf, __u64 buf__sz) __ksym;

static __always_inline struct task_struct *self(void) { return bpf_get_current_task_btf(); }

static __always_inline struct life *life_of(struct task_struct *task) { return bpf_task_storage_get(&lives, task, 0, 0); }

static __always_inline int watched(void)
{
	struct task_struct *task = self();
	if (task->tgid == 1 || task->flags & PF_KTHREAD)
		return 0;
	struct life *life = life_of(task);
	return !life || life->id.process;
}

static __always_inline int in_envd(struct task_struct *task)
{
	struct life *life = life_of(task);
	return task->tgid == 1 || (life && life->starting);
}

static __always_inline void describe(struct header *h, struct task_struct *task)
{
	*h = (struct header){.ns = bpf_ktime_get_ns(), .pid = task->tgid, .ppid = task->real_parent->tgid, .uid = task->cred->uid.val};
	struct life *life = life_of(task);
	if (life)
		h->id = life->id;
	bpf_get_current_comm(h->comm, sizeof(h->comm));
}

static __noinline struct record *begin(enum kind kind, enum op op)
{
	__u32 zero = 0;
	struct record *r = bpf_map_lookup_elem(&scratch, &zero);
	if (!r)
		return 0;
	describe(&r->h, self());
	r->h.kind = kind;
	r->h.op = op;
	return r;
}

// end_of returns how much of r's tail is in use, in a form whose bound the
// verifier can see.
static __always_inline __u64 end_of(struct record *r, __u64 most)
{
	__u64 used = r->h.ancestors * sizeof(struct ancestor) + r->h.path_len + r->h.data_len;
	barrier_var(used);
	return used > most ? most : used;
}

static __always_inline void *room(struct record *r, __u64 size)
{
	return r->tail + end_of(r, sizeof(r->tail) - size);
}

static __always_inline void output(void *ring, void *record, __u64 size)
{
	int crowded = bpf_ringbuf_query(ring, BPF_RB_AVAIL_DATA) >= RING_CROWDED;
	if (bpf_ringbuf_output(ring, record, size, crowded ? BPF_RB_FORCE_WAKEUP : 0))
		__sync_fetch_and_add(&lost, 1);
}

// submit returns 0, which as a hook's verdict lets the act go on.
static __always_inline int submit(void *ring, struct record *r)
{
	output(ring, r, sizeof(r->h) + end_of(r, sizeof(r->tail)));
	return 0;
}

static long add_ancestor(__u32 i, void *context)
{
	struct { struct record *r; struct task_struct *task; } *c = context;
	if (i >= MAX_ANCESTORS)
		return 1;
	struct ancestor *a = (struct ancestor *)c->r->tail + i;
	struct task_struct *task = c->task;
	c->task = task = BPF_CORE_READ(task, real_parent, group_leader);
	if (!(a->pid = BPF_CORE_READ(task, tgid)))
		return 1;
	bpf_core_read(a->comm, sizeof(a->comm), &task->comm);
	c->r->h.ancestors++;
	return 0;
}

static __always_inline void add_ancestors(struct record *r)
{
	struct { struct record *r; __u64 task; } c = {r, bpf_get_current_task()};
	bpf_loop(MAX_ANCESTORS, add_ancestor, &c, 0);
}

// The functions below append to the path or the data, whichever length is given.

static __always_inline void add_text(struct record *r, __u16 *length, const void *text, __u32 most)
{
	long n = bpf_probe_read_kernel_str(room(r, most), most, text);
	if (n > 0)
		*length += n - 1;
}

static __always_inline void add_byte(struct record *r, __u16 *length, char c)
{
	*(char *)room(r, 1) = c;
	++*length;
}

static __noinline int add_path(struct record *r, __u16 *length, struct path *path)
{
	int n = bpf_path_d_path(path, room(r, MAX_PATH), MAX_PATH);
	if (n > 0) {
		*length += n - 1;
		return 0;
	}
	// Too deep to spell out: the last name is better than none.
	r->h.flags |= FLAG_TRUNCATED;
	add_text(r, length, BPF_CORE_READ(path, dentry, d_name.name), MAX_NAME);
	return 0;
}

// add_entry appends the path of a name in a folder. At the root, that starts with two slashes.
static __noinline int add_entry(struct record *r, __u16 *length, struct path *folder, struct dentry *entry)
{
	add_path(r, length, folder);
	add_byte(r, length, '/');
	add_text(r, length, BPF_CORE_READ(entry, d_name.name), MAX_NAME);
	return 0;
}

struct climb {
	struct record *r;
	__u16 *length;
	struct dentry *at;
};

static long add_name(__u32 i, struct climb *c)
{
	struct dentry *at = c->at, *parent = BPF_CORE_READ(at, d_parent);
	struct record *r = c->r;
	if (parent == at)
		return 1;
	if (*c->length > MAX_PATH) {
		r->h.flags |= FLAG_TRUNCATED;
		return 1;
	}
	add_text(r, c->length, BPF_CORE_READ(at, d_name.name), MAX_NAME);
	add_byte(r, c->length, 0);
	c->at = parent;
	return 0;
}

// address hides a pointer's type from the verifier, so that a loop's state settles.
static __always_inline void *address(void *pointer)
{
	void *plain = 0;
	bpf_probe_read_kernel(&plain, sizeof(plain), &pointer);
	return plain;
}

// add_names appends where an entry is within its file system, as FLAG_UPWARDS has it.
static __always_inline void add_names(struct record *r, __u16 *length, struct dentry *entry)
{
	struct climb c = {r, length, address(entry)};
	bpf_loop(MAX_PATH, add_name, &c, 0);
}

// add_place sets the path of a folder's entry, of a path, or with no path that
// of an entry within its file system.
static __always_inline void add_place(struct record *r, struct path *path, struct dentry *entry)
{
	if (path && entry) {
		add_entry(r, &r->h.path_len, path, entry);
	} else if (path) {
		add_path(r, &r->h.path_len, path);
	} else if (entry) {
		r->h.flags |= FLAG_UPWARDS;
		add_names(r, &r->h.path_len, entry);
	}
}

// The table of calls has those of x86-64, and then those of i386.
#define CALLS_PER_ABI 512
#define NO_CALL (2 * CALLS_PER_ABI)

static __always_inline int in_i386_call(void) { return self()->thread_info.status & TS_COMPAT; }

static __always_inline __u32 call_of(struct pt_regs *regs)
{
	__u32 number = regs->orig_ax;
	if (number >= CALLS_PER_ABI || self()->flags & PF_IO_WORKER)
		return NO_CALL;
	return in_i386_call() ? number + CALLS_PER_ABI : number;
}

static __always_inline struct pt_regs *registers(void) { return (struct pt_regs *)bpf_task_pt_regs(self()); }

static __always_inline void add_call(struct record *r)
{
	if ((r->h.call = call_of(registers())) != NO_CALL)
		r->h.flags |= FLAG_CALL;
}
