// Tripwires: what is decided in the kernel, before the act has effect.

// From MODE_REPORT to MODE_TAMPER, each is stronger than the last.
enum mode { MODE_NONE, MODE_REPORT, MODE_DENY, MODE_HOLD, MODE_TAMPER, MODE_PROBE };

struct wire {
	__u16 mode, number;
};

// A mark is a canary's tripwire, or the sensor's probe.
struct mark {
	struct wire wire;
	// The inode lies in the overlay's upper layer.
	__u32 in_layer;
};

struct {
	__uint(type, BPF_MAP_TYPE_INODE_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct mark);
} marks SEC(".maps");

// Paths are a tree of names for each file system, so that no mount, chroot or
// link changes what matches. A root's key has no name, and the file system's
// number as its parent.
#define MAX_DEPTH 16

struct name {
	__u32 parent;
	__u8 text[64];
};

struct node {
	__u32 id;
	// These cover the name and all beneath it.
	struct wire read, write;
	// These cover the name alone, as one that leads to a tripwire.
	struct wire read_beneath, write_beneath;
};

enum check { CHECK_READ = 1, CHECK_WRITE = 2, CHECK_READ_BENEATH = 4, CHECK_WRITE_BENEATH = 8 };

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 1 << 16);
	__type(key, struct name);
	__type(value, struct node);
} names SEC(".maps");

// The state of a search is kept in a map, where the verifier does not track it.
struct search {
	struct dentry *at, *chain[MAX_DEPTH];
	__u32 depth, checks, op;
	struct name name;
	struct wire found;
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct search);
} searches SEC(".maps");

// Set once a rule has a tripwire on a path.
__u32 paths_wired;
// The tripwires that are to hold no more, by number.
#define MAX_TRIPWIRES 1024
__u8 lifted[MAX_TRIPWIRES];

static long climb_to_root(__u32 i, struct search **context)
{
	struct search *s = *context;
	struct dentry *at = s->at, *parent = BPF_CORE_READ(at, d_parent);
	if (parent == at)
		return 1;
	s->chain[s->depth++ % MAX_DEPTH] = at;
	s->at = parent;
	return 0;
}

static __always_inline void consider(struct search *s, __u32 check, struct wire *wire, enum op op)
{
	if (s->checks & check && wire->mode > s->found.mode) {
		s->found = *wire;
		s->op = op;
	}
}

static long descend(__u32 i, struct search **context)
{
	struct search *s = *context;
	struct node *node = bpf_map_lookup_elem(&names, &s->name);
	if (!node)
		return 1;
	consider(s, CHECK_WRITE, &node->write, OP_WRITE);
	consider(s, CHECK_READ, &node->read, OP_READ);
	if (!s->depth) {
		consider(s, CHECK_WRITE_BENEATH, &node->write_beneath, OP_WRITE);
		consider(s, CHECK_READ_BENEATH, &node->read_beneath, OP_READ);
		return 1;
	}
	struct dentry *next = s->chain[--s->depth % MAX_DEPTH];
	s->name = (struct name){node->id};
	bpf_probe_read_kernel_str(s->name.text, sizeof(s->name.text), BPF_CORE_READ(next, d_name.name));
	return 0;
}

// search finds the strongest tripwire on an entry. It returns NULL if there is none.
static __noinline struct search *search(struct dentry *entry, __u32 checks)
{
	__u32 zero = 0;
	struct search *s = bpf_map_lookup_elem(&searches, &zero);
	if (!s)
		return 0;
	// Each mount of these two is a file system of its own, with the same content.
	__u32 magic = entry->d_sb->s_magic;
	s->name = (struct name){magic == PROC_SUPER_MAGIC || magic == SYSFS_MAGIC ? magic : entry->d_sb->s_dev};
	if (!bpf_map_lookup_elem(&names, &s->name))
		return 0;
	s->at = entry;
	s->checks = checks;
	s->depth = 0;
	s->found = (struct wire){};
	bpf_loop(BPF_MAX_LOOPS, climb_to_root, &s, 0);
	bpf_loop(MAX_DEPTH, descend, &s, 0);
	return s->found.mode ? s : 0;
}

static __always_inline enum mode in_force(struct wire wire)
{
	return wire.mode == MODE_HOLD && lifted[wire.number % MAX_TRIPWIRES] ? MODE_REPORT : wire.mode;
}

// trip reports a tripwire, and returns the hook's verdict.
static __always_inline int trip(struct record *r, struct wire wire)
{
	enum mode mode = in_force(wire);
	// The signal goes first, so that the task is stopping by the time envd hears.
	// With one pending, the kernel winds the call back to be made again if the
	// task ever goes on. Without one, that code would leak, so deny.
	int stopping = mode == MODE_HOLD && !bpf_send_signal_thread(SIGSTOP);
	r->h.value = wire.number;
	if (mode == MODE_HOLD)
		submit(&trips, r);
	else
		submit(&events, r);
	return stopping ? -ERESTARTNOINTR : mode == MODE_REPORT ? 0 : -EACCES;
}

// verdict shows the verifier that a hook returns what it may.
static __always_inline int verdict(int v)
{
	barrier_var(v);
	return !v ? 0 : v == -ERESTARTNOINTR ? -ERESTARTNOINTR : v == -EACCES ? -EACCES : -EPERM;
}

static __always_inline int trip_on_place(struct search *s, struct path *path, struct dentry *entry)
{
	struct record *r = begin(KIND_TRIP, s->op);
	if (!r)
		return -EACCES;
	add_ancestors(r);
	add_call(r);
	add_place(r, path, entry);
	return trip(r, s->found);
}

// check_place holds an act on a place, as add_place takes one, to the rules' tripwires.
static __noinline int check_place(struct path *path, struct dentry *entry, __u32 checks)
{
	if (!paths_wired)
		return 0;
	struct search *s = search(entry ? entry : path->dentry, checks);
	return s && s->found.mode != MODE_TAMPER ? trip_on_place(s, path, entry) : 0;
}
