// Sockets, and the flows that leave the machine.

#define MAX_ADDRESS 128
#define REPEAT_NS 10000000000ULL

struct flow {
	__u16 family, protocol, src_port, dst_port;
	__u8 src[16], dst[16];
};

// The process that last made or connected a socket.
struct {
	__uint(type, BPF_MAP_TYPE_SK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct header);
} owners SEC(".maps");

// When each flow was last reported.
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 4096);
	__type(key, struct flow);
	__type(value, __u64);
} flows SEC(".maps");

// Flows that were reported before this time are reported again.
__u64 forgotten_before;

static __always_inline int is_ip(int family) { return family == AF_INET || family == AF_INET6; }

static __always_inline void claim(struct socket *socket, int family)
{
	struct sock *sk = socket->sk;
	struct header *owner;
	if (sk && (is_ip(family) || family == AF_PACKET) && (owner = bpf_sk_storage_get(&owners, sk, 0, BPF_LOCAL_STORAGE_GET_F_CREATE)))
		describe(owner, self());
}

// add_ends appends the two ends of an IP socket. It adds nothing for another kind.
static __always_inline void add_ends(struct record *r, struct sock *sk)
{
	struct sock_common *common = (void *)sk;
	struct flow f = {
		BPF_CORE_READ(common, skc_family), BPF_CORE_READ(sk, sk_protocol),
		BPF_CORE_READ(common, skc_num), bpf_ntohs(BPF_CORE_READ(common, skc_dport)),
	};
	if (f.family == AF_INET) {
		bpf_core_read(f.src, 4, &common->skc_rcv_saddr);
		bpf_core_read(f.dst, 4, &common->skc_daddr);
	} else if (f.family == AF_INET6) {
		bpf_core_read(f.src, 16, &common->skc_v6_rcv_saddr);
		bpf_core_read(f.dst, 16, &common->skc_v6_daddr);
	} else {
		return;
	}
	bpf_probe_read_kernel(room(r, sizeof(f)), sizeof(f), &f);
	r->h.data_len += sizeof(f);
	r->h.flags |= FLAG_FLOW;
}

static __always_inline void add_address(struct record *r, void *address, __u64 size)
{
	barrier_var(size);
	if (size > MAX_ADDRESS)
		size = MAX_ADDRESS;
	if (!bpf_probe_read_kernel(r->tail, size, address))
		r->h.data_len = size;
}

static __always_inline int everyday(int family, int type, int protocol)
{
	if (!is_ip(family))
		return family == AF_UNIX || (family == AF_NETLINK && protocol == NETLINK_ROUTE);
	if (type == SOCK_STREAM)
		return !protocol || protocol == IPPROTO_TCP || protocol == IPPROTO_MPTCP;
	return type == SOCK_DGRAM && (!protocol || protocol == IPPROTO_UDP || protocol == IPPROTO_ICMP || protocol == IPPROTO_ICMPV6);
}

SEC("lsm/socket_create")
int BPF_PROG(on_socket, int family, int type, int protocol, int by_kernel)
{
	struct record *r;
	if (by_kernel || everyday(family, type, protocol) || !watched() || !(r = begin(KIND_SOCKET, OP_NONE)))
		return 0;
	r->h.value = protocol;
	r->h.detail = family << 16 | type;
	return submit(&events, r);
}

SEC("lsm/socket_post_create")
int BPF_PROG(on_socket_made, struct socket *socket, int family, int type, int protocol, int by_kernel)
{
	if (!by_kernel && watched())
		claim(socket, family);
	return 0;
}

SEC("lsm/socket_connect")
int BPF_PROG(on_connect, struct socket *socket, void *address, int length)
{
	int family = BPF_CORE_READ(socket, sk, __sk_common.skc_family);
	struct record *r;
	if (family == AF_VSOCK)
		return tamper(OP_CHANNEL);
	if (!watched() || !(r = begin(KIND_CONNECT, OP_NONE)))
		return 0;
	claim(socket, family);
	r->h.value = BPF_CORE_READ(socket, sk, sk_protocol);
	// The kernel has copied the address, so no other thread can change it.
	add_address(r, address, (__u32)length);
	return submit(&events, r);
}

SEC("lsm/socket_listen")
int BPF_PROG(on_listen, struct socket *socket)
{
	struct sock *sk = BPF_CORE_READ(socket, sk);
	int family = BPF_CORE_READ(sk, __sk_common.skc_family);
	struct record *r;
	if (family == AF_VSOCK)
		return tamper(OP_CHANNEL);
	if (!watched() || !(r = begin(KIND_LISTEN, OP_NONE)))
		return 0;
	if (family == AF_UNIX) {
		struct unix_address *bound = BPF_CORE_READ((struct unix_sock *)sk, addr);
		add_address(r, &bound->name, (__u32)BPF_CORE_READ(bound, len));
	} else {
		add_ends(r, sk);
	}
	return submit(&events, r);
}

static __always_inline int has_ports(int protocol)
{
	return protocol == IPPROTO_TCP || protocol == IPPROTO_UDP || protocol == IPPROTO_SCTP || protocol == IPPROTO_UDPLITE;
}

// read_flow fills in what it can, and returns a TCP packet's flags. It gives -1 for ARP.
static __always_inline int read_flow(struct flow *f, struct sk_buff *skb)
{
	void *frame = BPF_CORE_READ(skb, data);
	__u32 size = skb->len - skb->data_len, at = ETH_HLEN;
	__u8 ip[40] = {}, ports[14] = {};
	__be16 type = 0;
	bpf_probe_read_kernel(&type, sizeof(type), frame + 12);
	bpf_probe_read_kernel(ip, sizeof(ip), frame + at);
	if (type == bpf_htons(ETH_P_IP) && size >= at + 20) {
		*f = (struct flow){AF_INET, ip[9]};
		__builtin_memcpy(f->src, ip + 12, 4);
		__builtin_memcpy(f->dst, ip + 16, 4);
		if (ip[6] & 0x1f || ip[7])
			return 0; // a later fragment
		at += (ip[0] & 15) * 4;
	} else if (type == bpf_htons(ETH_P_IPV6) && size >= at + 40) {
		*f = (struct flow){AF_INET6, ip[6]};
		__builtin_memcpy(f->src, ip + 8, 16);
		__builtin_memcpy(f->dst, ip + 24, 16);
		at += 40;
	} else {
		return type == bpf_htons(ETH_P_ARP) ? -1 : 0;
	}
	if (!has_ports(f->protocol) || size < at + 4)
		return 0;
	bpf_probe_read_kernel(ports, sizeof(ports), frame + at);
	f->src_port = ports[0] << 8 | ports[1];
	f->dst_port = ports[2] << 8 | ports[3];
	return f->protocol == IPPROTO_TCP && size >= at + sizeof(ports) ? ports[13] : 0;
}

SEC("tp_btf/net_dev_queue")
int BPF_PROG(on_packet, struct sk_buff *skb)
{
	// Only a real interface has a parent device.
	if (!skb->dev->dev.parent)
		return 0;
	struct sock *sk = skb->sk;
	int state = sk ? sk->__sk_common.skc_state : 0;
	int full = sk && state != TCP_TIME_WAIT && state != TCP_NEW_SYN_RECV;
	int stream = full && sk->sk_type == SOCK_STREAM && sk->sk_protocol == IPPROTO_TCP;
	if (stream && state == TCP_ESTABLISHED)
		return 0;
	struct {
		struct header h;
		struct flow f;
	} r = {};
	int flags = read_flow(&r.f, skb);
	if (flags < 0 || (stream && !(flags & TCP_SYN)))
		return 0;
	__u64 now = bpf_ktime_get_ns();
	if (!(flags & TCP_SYN)) {
		__u64 *last = bpf_map_lookup_elem(&flows, &r.f);
		if (last && *last > forgotten_before && now - *last < REPEAT_NS)
			return 0;
		bpf_map_update_elem(&flows, &r.f, &now, 0);
	}
	struct header *owner = sk && full ? bpf_sk_storage_get(&owners, sk, 0, 0) : 0;
	if (owner)
		r.h = *owner;
	r.h.ns = now;
	r.h.kind = KIND_SEND;
	r.h.flags = FLAG_FLOW;
	r.h.data_len = sizeof(r.f);
	output(&events, &r, sizeof(r));
	return 0;
}
