// System calls, as they return.

// A role says what a call means to the sensor. Those from ROLE_REPORT on are always reported.
enum role {
	ROLE_NONE, ROLE_OPEN, ROLE_OPEN_AT, ROLE_PTRACE, ROLE_CLONE, ROLE_CLONE3, ROLE_SET_POLICY, ROLE_SET_SCHEDULING,
	ROLE_REPORT, ROLE_MODULE, ROLE_HANDLE, ROLE_BPF, ROLE_OBSERVE,
};

__u8 roles[NO_CALL + 1];
struct wire call_wires[NO_CALL + 1];
__u32 every_call;

struct returned {
	__u64 args[6];
	__s64 result;
};

static __always_inline __u32 bounded_call(struct pt_regs *regs)
{
	__u64 call = call_of(regs);
	barrier_var(call);
	return call < NO_CALL ? call : NO_CALL;
}

// Each is read apart, since the verifier refuses a load from a choice of fields.
#define REGISTER(regs, name) ({ __u64 value = (regs)->name; barrier_var(value); value; })
#define ARGUMENT(regs, amd64, i386) (in_i386_call() ? (__u32)REGISTER(regs, i386) : REGISTER(regs, amd64))
#define FIRST(regs) ARGUMENT(regs, di, bx)
#define SECOND(regs) ARGUMENT(regs, si, cx)

static __always_inline void *opened_path(enum role role, struct pt_regs *regs)
{
	return (void *)(role == ROLE_OPEN ? FIRST(regs) : SECOND(regs));
}

static __always_inline int notable(enum role role, struct pt_regs *regs, long result)
{
	__u64 word = 0;
	switch (role) {
	case ROLE_OPEN:
	case ROLE_OPEN_AT:
		if (result >= 0 || result <= -ERESTARTSYS)
			return 0;
		if (result == -EACCES || result == -EPERM)
			return 1;
		bpf_probe_read_user(&word, 5, opened_path(role, regs));
		return word == ('/' | 'd' << 8 | 'e' << 16 | 'v' << 24 | (__u64)'/' << 32);
	case ROLE_PTRACE:
		word = FIRST(regs);
		return word == PTRACE_TRACEME || word == PTRACE_ATTACH || word == PTRACE_SEIZE;
	case ROLE_CLONE:
		return result && FIRST(regs) & CLONE_NAMESPACES;
	case ROLE_CLONE3:
		bpf_probe_read_user(&word, sizeof(word), (void *)FIRST(regs));
		return result && word & (CLONE_NAMESPACES | CLONE_NEWTIME);
	default:
		return role >= ROLE_REPORT;
	}
}

// A tracepoint cannot fail a call, so envd has done that through seccomp by now.
static __always_inline int met(enum mode mode, long result)
{
	return mode == MODE_REPORT || (mode == MODE_DENY && result == -EPERM) || (mode == MODE_HOLD && result == -ERESTARTNOINTR);
}

// Most numbers mean nothing in either table, which is quicker to see than which table applies.
static __always_inline int dull(struct pt_regs *regs)
{
	__u64 n = (__u32)regs->orig_ax;
	barrier_var(n);
	return n < CALLS_PER_ABI && !(roles[n] | roles[n + CALLS_PER_ABI] | call_wires[n].mode | call_wires[n + CALLS_PER_ABI].mode | every_call);
}

SEC("tp_btf/sys_exit")
int BPF_PROG(on_return, struct pt_regs *regs, long result)
{
	if (dull(regs))
		return 0;
	__u32 call = bounded_call(regs);
	enum role role = roles[call];
	struct wire wire = call_wires[call];
	if (!role && !wire.mode && !every_call)
		return 0;
	int report = every_call || notable(role, regs, result), tripped = met(in_force(wire), result);
	struct record *r;
	if (!(report || tripped) || !watched() || in_envd(self()))
		return 0;
	if (tripped && (r = begin(KIND_TRIP, OP_SYSCALL))) {
		add_ancestors(r);
		add_call(r);
		trip(r, wire);
	}
	// rt_sigreturn leaves no number behind, and nor does a call that does not exist.
	if (!report || result == -ERESTARTNOINTR || !(r = begin(KIND_SYSCALL, OP_NONE)))
		return 0;
	add_call(r);
	r->h.value = regs->orig_ax;
	if (role == ROLE_OPEN || role == ROLE_OPEN_AT) {
		long n = bpf_probe_read_user_str(r->tail, MAX_PATH, opened_path(role, regs));
		r->h.path_len = n > 0 ? n - 1 : 0;
	}
	struct returned returned = {
		{FIRST(regs), SECOND(regs), ARGUMENT(regs, dx, dx), ARGUMENT(regs, r10, si), ARGUMENT(regs, r8, di), ARGUMENT(regs, r9, bp)},
		result,
	};
	bpf_probe_read_kernel(room(r, sizeof(returned)), sizeof(returned), &returned);
	r->h.data_len = sizeof(returned);
	return submit(&events, r);
}
