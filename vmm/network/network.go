// Package network gives a run a network with no way out: an anonymous network
// namespace that holds one tap, and no uplink, veth, NAT or forwarding.
//
// Isolation rests on the missing uplink. The nftables rules add that the guest,
// which is hostile, reaches nothing inside the namespace but the gateway.
//
// The namespace has no name. The kernel frees it, with its tap and rules, once
// Close has been called or the process has died, and every socket, tap
// descriptor and child process made inside it is gone. Those belong to whoever
// made them. All methods are safe for concurrent use.
package network

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// TapName is the tap's name inside every namespace.
const TapName = "tap0"

// DNSPort is the port of the gateway's resolver, on TCP and UDP.
const DNSPort = 53

// Every run has the same addresses, so that a restored guest's configuration
// and neighbour entries stay right. The gateway's addresses are the guest's
// default routes and resolvers.
var (
	GuestMAC   = net.HardwareAddr{0x06, 0x3c, 0x9a, 0x51, 0xe7, 0x2b}
	GatewayMAC = net.HardwareAddr{0x06, 0xd1, 0x48, 0x7e, 0x0c, 0x95}

	GuestIPv4 = netip.MustParsePrefix("192.0.2.2/30")
	GuestIPv6 = netip.MustParsePrefix("2001:db8:0:1::2/64")

	GatewayIPv4 = netip.MustParseAddr("192.0.2.1")
	GatewayIPv6 = netip.MustParseAddr("2001:db8:0:1::1")
)

// Namespace is one run's network.
type Namespace struct {
	mu   sync.Mutex
	file *os.File // nil once closed
	shut bool
	// steered is written under mu, and read without it for each new flow.
	steered atomic.Bool

	// Both connections are made in advance, so that Shut needs no new thread
	// or descriptor at the moment when it must not fail.
	links *netlink.Handle
	rules *nftables.Conn
	tap   netlink.Link
}

// New makes a namespace whose addresses are usable and whose rules have been
// read back. It needs root.
func New() (_ *Namespace, err error) {
	n := &Namespace{}
	defer func() {
		if err != nil {
			err = errors.Join(err, n.Close())
		}
	}()
	if err := onOwnThread(unshare, n.build); err != nil {
		return nil, err
	}
	if err := n.Check(); err != nil {
		return nil, err
	}
	return n, nil
}

func unshare() error {
	err := unix.Unshare(unix.CLONE_NEWNET)
	if err == nil {
		return nil
	}
	remedy := "use a kernel with CONFIG_NET_NS"
	switch {
	case errors.Is(err, unix.EPERM):
		remedy = "run as root, for example with sudo; a container needs CAP_SYS_ADMIN and CAP_NET_ADMIN"
	case errors.Is(err, unix.ENOSPC):
		remedy = "raise the sysctl user.max_net_namespaces"
	case errors.Is(err, unix.ENOMEM):
		remedy = "free some memory"
	}
	return fmt.Errorf("create network namespace: %w (%s)", err, remedy)
}

// build runs inside the new namespace. The rules come before the tap, so that
// there is never a link without them.
func (n *Namespace) build() (err error) {
	if n.file, err = os.Open(threadNamespace); err != nil {
		return fmt.Errorf("hold network namespace: %w", err)
	}
	if err := applySysctls(); err != nil {
		return err
	}
	if n.rules, err = nftables.New(nftables.AsLasting()); err == nil {
		err = install(n.rules, openRules(false))
	}
	if err != nil {
		return fmt.Errorf("install nftables rules: %w (run `modprobe nf_tables`; the kernel needs CONFIG_NF_TABLES_INET)", err)
	}
	if n.links, err = netlink.NewHandle(unix.NETLINK_ROUTE); err != nil {
		return fmt.Errorf("open netlink socket: %w", err)
	}
	return n.createTap()
}

// Do runs f on a thread that is inside the namespace and serves nothing else
// meanwhile. Sockets that f opens and processes that it starts stay in the
// namespace; goroutines that it starts are outside. The thread lives on after
// f, so a child's parent-death signal does not fire when Do returns.
func (n *Namespace) Do(f func() error) error {
	return onOwnThread(func() error {
		n.mu.Lock()
		defer n.mu.Unlock()
		if n.file == nil {
			return fmt.Errorf("enter network namespace: %w", os.ErrClosed)
		}
		if err := setns(n.file); err != nil {
			return fmt.Errorf("enter network namespace: %w", err)
		}
		return nil
	}, f)
}

// Shut stops all delivery to the gateway and to the guest, for good. One
// nftables transaction stops all IP traffic, on open connections too. A capture
// on the tap still sees what the guest attempts.
func (n *Namespace) Shut() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.shut {
		return nil
	}
	if n.file == nil {
		return fmt.Errorf("shut network: %w", os.ErrClosed)
	}
	// ARP bypasses inet rules, and not every kernel has the arp family.
	if err := errors.Join(install(n.rules, nil), n.links.LinkSetARPOff(n.tap)); err != nil {
		return fmt.Errorf("shut network: %w", err)
	}
	n.shut = true
	return nil
}

// Close lets go of the namespace. It may be called more than once.
func (n *Namespace) Close() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.file == nil {
		return nil
	}
	var errs []error
	if n.rules != nil {
		errs = append(errs, n.rules.CloseLasting())
	}
	if n.links != nil {
		n.links.Close()
	}
	errs = append(errs, n.file.Close())
	n.file = nil
	return errors.Join(errs...)
}
