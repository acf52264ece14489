// Files and mounts.

// The process that last wrote to a file.
struct {
	__uint(type, BPF_MAP_TYPE_INODE_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, __u32);
} writers SEC(".maps");

// An overlay opens each file a second time in the layer beneath, through a
// private mount. The mounts of pipes and memfds are in no namespace either, but
// are marked as the kernel's own. (FMODE_BACKING moves even within a series.)
static __always_inline int in_overlay_layer(struct file *file)
{
	struct vfsmount *mnt = BPF_CORE_READ(file, f_path.mnt);
	struct mount *mount = (void *)mnt - bpf_core_field_offset(struct mount, mnt);
	return BPF_CORE_READ(mount, mnt_ns) == MNT_NS_INTERNAL && !(BPF_CORE_READ(mnt, mnt_flags) & MNT_INTERNAL);
}

static __always_inline int of_envd(struct inode *inode)
{
	struct proc_inode *node = address(inode) - bpf_core_field_offset(struct proc_inode, vfs_inode);
	struct pid *pid = BPF_CORE_READ(node, pid);
	void *link = pid ? BPF_CORE_READ(pid, tasks[0].first) : 0;
	struct task_struct *task = link - bpf_core_field_offset(struct task_struct, pid_links);
	return link && BPF_CORE_READ(task, tgid) == 1;
}

// offence says how opening a file would tamper with the lab, if at all.
static __always_inline enum op offence(struct file *file)
{
	struct inode *inode = file->f_inode;
	__u32 type = inode->i_mode & S_IFMT, magic = inode->i_sb->s_magic;
	if (type == S_IFBLK && lab_disk(inode->i_rdev))
		return OP_DISK;
	if (type == S_IFCHR && estate.port && inode->i_rdev == estate.port)
		return OP_CHANNEL;
	if (!(file->f_mode & FMODE_WRITE))
		return OP_NONE;
	if (magic == PROC_SUPER_MAGIC && of_envd(inode))
		return OP_STARVE;
	// The delegated group looks like the top, so this is how one would try to leave.
	if (magic == CGROUP2_SUPER_MAGIC && file->f_path.dentry->d_parent->d_inode->i_ino == estate.delegated && inode->i_ino != estate.delegated_control)
		return OP_CGROUP;
	return OP_NONE;
}

static __always_inline void add_device(struct record *r, __u32 mode, __u32 device)
{
	if ((mode & S_IFMT) == S_IFCHR)
		r->h.flags |= FLAG_CHAR;
	if ((mode & S_IFMT) == S_IFBLK)
		r->h.flags |= FLAG_BLOCK;
	r->h.detail = device;
}

static __always_inline int probe(void)
{
	struct record *r;
	if (self()->tgid == 1 && (r = begin(KIND_PROBE, OP_NONE))) {
		envd_mounts = (__u64)BPF_CORE_READ(self(), nsproxy, mnt_ns);
		bpf_ringbuf_output(&events, r, sizeof(r->h), 0);
	}
	return 0;
}

SEC("lsm/file_open")
int BPF_PROG(on_open, struct file *file)
{
	struct mark *mark = bpf_inode_storage_get(&marks, file->f_inode, 0, 0);
	if (mark && mark->wire.mode == MODE_PROBE)
		return probe();
	if (!watched())
		return 0;
	enum op op = offence(file);
	if (op)
		return verdict(tamper_with(op, &file->f_path));

	__u32 access = file->f_mode & (FMODE_READ | FMODE_WRITE);
	int in_layer = in_overlay_layer(file), refused = 0;
	struct record *r;
	// The overlay's own inode has already reported an open that came through it.
	int canary = mark && access & FMODE_READ && !(in_force(mark->wire) == MODE_REPORT && mark->in_layer && in_layer);
	if (canary && (r = begin(KIND_CANARY, OP_NONE))) {
		r->h.flags = access;
		add_ancestors(r);
		add_path(r, &r->h.path_len, &file->f_path);
		if ((refused = trip(r, mark->wire)))
			return verdict(refused);
	}
	// O_TRUNC empties even a file that is opened to be read.
	__u32 checks = access | (file->f_flags & O_TRUNC ? CHECK_WRITE : 0);
	struct search *s = paths_wired || checks & CHECK_WRITE ? search(file->f_path.dentry, checks) : 0;
	if (s && s->found.mode == MODE_TAMPER)
		return s->found.number == OP_NONE ? -EPERM : verdict(tamper_with(s->found.number, &file->f_path));
	if (s && (refused = trip_on_place(s, &file->f_path, 0)))
		return verdict(refused);

	if (canary || in_layer || !(r = begin(KIND_OPEN, OP_NONE)))
		return 0;
	r->h.flags = access;
	add_device(r, file->f_inode->i_mode, file->f_inode->i_rdev);
	add_path(r, &r->h.path_len, &file->f_path);
	return submit(&events, r);
}

SEC("lsm/file_permission")
int BPF_PROG(on_write, struct file *file, int mask)
{
	if (!(mask & MAY_WRITE) || (file->f_inode->i_mode & S_IFMT) != S_IFREG || !watched() || in_overlay_layer(file))
		return 0;
	struct life *life = life_of(self());
	__u32 *writer = bpf_inode_storage_get(&writers, file->f_inode, 0, BPF_LOCAL_STORAGE_GET_F_CREATE);
	if (life && writer) {
		if (*writer == life->id.process)
			return 0;
		*writer = life->id.process;
	}
	struct record *r = begin(KIND_WRITE, OP_WRITE);
	if (!r)
		return 0;
	add_path(r, &r->h.path_len, &file->f_path);
	return submit(&events, r);
}

// CHANGE begins the hook of an act on a place, and leaves its record in r.
#define CHANGE(kind, op, path, entry, checks)                   \
	if (!watched())                                         \
		return 0;                                       \
	int refused = check_place(path, entry, checks);         \
	struct record *r = refused ? 0 : begin(kind, op);       \
	if (!r)                                                 \
		return verdict(refused);                        \
	add_place(r, path, entry)

// These take a name away, or decide what lies beneath it.
#define CHECK_NAME (CHECK_WRITE | CHECK_WRITE_BENEATH)

SEC("lsm/path_truncate")
int BPF_PROG(on_truncate, struct path *path)
{
	CHANGE(KIND_WRITE, OP_TRUNCATE, path, 0, CHECK_WRITE);
	return submit(&events, r);
}

SEC("lsm/file_truncate")
int BPF_PROG(on_truncate_open, struct file *file)
{
	enum role role = roles[bounded_call(registers())];
	if (role == ROLE_OPEN || role == ROLE_OPEN_AT)
		return 0; // the open has said as much
	CHANGE(KIND_WRITE, OP_TRUNCATE, &file->f_path, 0, CHECK_WRITE);
	return submit(&events, r);
}

SEC("lsm/path_mkdir")
int BPF_PROG(on_mkdir, struct path *folder, struct dentry *entry)
{
	CHANGE(KIND_CREATE, OP_FOLDER, folder, entry, CHECK_WRITE);
	return submit(&events, r);
}

SEC("lsm/path_mknod")
int BPF_PROG(on_mknod, struct path *folder, struct dentry *entry, __u16 mode, unsigned int device)
{
	__u32 type = mode & S_IFMT;
	if (!type || type == S_IFREG)
		return watched() ? verdict(check_place(folder, entry, CHECK_WRITE)) : 0;
	CHANGE(KIND_CREATE, type == S_IFIFO ? OP_FIFO : type == S_IFSOCK ? OP_SOCKET : OP_DEVICE, folder, entry, CHECK_WRITE);
	// This one hook has the number as user space writes it.
	add_device(r, mode, (device & 0xfff00) << 12 | (device & 0xff) | (device >> 12 & 0xfff00));
	return submit(&events, r);
}

SEC("lsm/path_unlink")
int BPF_PROG(on_unlink, struct path *folder, struct dentry *entry)
{
	CHANGE(KIND_UNLINK, OP_NONE, folder, entry, CHECK_NAME);
	return submit(&events, r);
}

SEC("lsm/path_rmdir")
int BPF_PROG(on_rmdir, struct path *folder, struct dentry *entry)
{
	CHANGE(KIND_UNLINK, OP_NONE, folder, entry, CHECK_NAME);
	return submit(&events, r);
}

SEC("lsm/path_symlink")
int BPF_PROG(on_symlink, struct path *folder, struct dentry *entry)
{
	CHANGE(KIND_LINK, OP_SYMBOLIC, folder, entry, CHECK_NAME);
	add_text(r, &r->h.data_len, (void *)ctx[2], MAX_PATH);
	return submit(&events, r);
}

// A second name would put a file beyond the reach of any tripwire on its first.
SEC("lsm/path_link")
int BPF_PROG(on_link, struct dentry *target, struct path *folder, struct dentry *entry)
{
	int escaped = watched() ? check_place(0, target, CHECK_READ | CHECK_WRITE) : 0;
	if (escaped)
		return verdict(escaped);
	CHANGE(KIND_LINK, OP_HARD, folder, entry, CHECK_NAME);
	add_names(r, &r->h.data_len, target);
	return submit(&events, r);
}

SEC("lsm/path_rename")
int BPF_PROG(on_rename, struct path *folder, struct dentry *entry, struct path *new_folder, struct dentry *new_entry, unsigned int flags)
{
	const __u32 taken = CHECK_NAME | CHECK_READ | CHECK_READ_BENEATH;
	int exchange = flags & RENAME_EXCHANGE;
	int replaced = watched() ? check_place(new_folder, new_entry, exchange ? taken : CHECK_NAME) : 0;
	if (replaced)
		return verdict(replaced);
	CHANGE(KIND_RENAME, exchange ? OP_EXCHANGE : OP_MOVE, folder, entry, taken);
	add_entry(r, &r->h.data_len, new_folder, new_entry);
	return submit(&events, r);
}

SEC("lsm/path_chmod")
int BPF_PROG(on_chmod, struct path *path, __u16 mode)
{
	CHANGE(KIND_CHMOD, OP_MODE, path, 0, CHECK_WRITE);
	r->h.value = mode & 07777;
	return submit(&events, r);
}

SEC("lsm/path_chown")
int BPF_PROG(on_chown, struct path *path, __u32 user)
{
	CHANGE(KIND_CHMOD, OP_OWNER, path, 0, CHECK_WRITE);
	r->h.value = user == (__u32)-1 ? path->dentry->d_inode->i_uid.val : user;
	return submit(&events, r);
}

// These hooks have no mount, and the overlay calls them again for its layer.
#define ON_ATTRIBUTE(hook)                                              \
	SEC("lsm/inode_" #hook)                                         \
	int BPF_PROG(on_##hook, void *idmap, struct dentry *entry)      \
	{                                                               \
		if (entry->d_sb->s_dev == estate.scratch_disk)          \
			return watched() ? verdict(check_place(0, entry, CHECK_WRITE)) : 0; \
		CHANGE(KIND_CHMOD, OP_ATTRIBUTE, 0, entry, CHECK_WRITE); \
		add_text(r, &r->h.data_len, (void *)ctx[2], MAX_NAME);  \
		return submit(&events, r);                              \
	}

ON_ATTRIBUTE(setxattr)
ON_ATTRIBUTE(removexattr)
ON_ATTRIBUTE(set_acl)
ON_ATTRIBUTE(remove_acl)

static __always_inline enum op mount_op(__u64 flags)
{
	if ((flags & MS_MGC_MSK) == MS_MGC_VAL)
		flags &= ~MS_MGC_MSK;
	return flags & MS_REMOUNT ? OP_REMOUNT : flags & MS_BIND ? OP_BIND : flags & MS_PROPAGATION ? OP_PROPAGATION : flags & MS_MOVE ? OP_MOVE : OP_MOUNT;
}

// A mount's data is its type, a NUL and its source.
SEC("lsm/sb_mount")
int BPF_PROG(on_mount, void *source, struct path *path, void *type, __u64 flags)
{
	enum op op = mount_op(flags);
	CHANGE(KIND_MOUNT, op, path, 0, op == OP_REMOUNT || op == OP_PROPAGATION ? 0 : CHECK_NAME);
	add_text(r, &r->h.data_len, type, MAX_NAME);
	add_byte(r, &r->h.data_len, 0);
	add_text(r, &r->h.data_len, source, MAX_PATH);
	return submit(&events, r);
}

SEC("lsm/move_mount")
int BPF_PROG(on_move_mount, struct path *source, struct path *path)
{
	CHANGE(KIND_MOUNT, OP_MOVE, path, 0, CHECK_NAME);
	add_text(r, &r->h.data_len, BPF_CORE_READ(source, dentry, d_sb, s_type, name), MAX_NAME);
	add_byte(r, &r->h.data_len, 0);
	add_path(r, &r->h.data_len, source);
	return submit(&events, r);
}
