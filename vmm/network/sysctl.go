package network

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
)

type sysctl struct{ path, value string }

// A new namespace inherits settings from the host, which may well be a router.
// The tap is made afterwards, and takes its own from "default".
var sysctls = []sysctl{
	{"ipv4/ip_forward", "0"},
	{"ipv4/conf/default/forwarding", "0"},
	{"ipv6/conf/all/forwarding", "0"},
	{"ipv6/conf/default/forwarding", "0"},
	{"ipv6/conf/default/disable_ipv6", "0"},
	// No link-local address, solicitations or probes: the gateway only answers.
	{"ipv6/conf/default/addr_gen_mode", "1"},
	{"ipv6/conf/default/accept_ra", "0"},
	{"ipv6/conf/default/router_solicitations", "0"},
	{"ipv6/conf/default/accept_dad", "0"},
	// A query from a forged source should be recorded like any other.
	{"ipv4/conf/all/rp_filter", "0"},
	{"ipv4/conf/default/rp_filter", "0"},
	// A closed socket holds the namespace while it resends to a guest that has gone.
	// This gives up after about 13 s, and the default after nearly two minutes.
	{"ipv4/tcp_orphan_retries", "5"},
}

var noForwarding = []sysctl{
	{"ipv4/ip_forward", "0"},
	{"ipv4/conf/" + TapName + "/forwarding", "0"},
	{"ipv6/conf/all/forwarding", "0"},
	{"ipv6/conf/" + TapName + "/forwarding", "0"},
}

// sysctlRoot shows the namespace of the thread that opens a file in it.
const sysctlRoot = "/proc/sys/net/"

func (s sysctl) name() string { return "net." + strings.ReplaceAll(s.path, "/", ".") }

func (s sysctl) read() (string, error) {
	b, err := os.ReadFile(sysctlRoot + s.path)
	return strings.TrimSpace(string(b)), err
}

func applySysctls() error {
	for _, s := range sysctls {
		got, err := s.read()
		if errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("set %s: %w (the kernel needs IPv6: boot without ipv6.disable=1)", s.name(), err)
		}
		if got == s.value {
			continue
		}
		if err := os.WriteFile(sysctlRoot+s.path, []byte(s.value), 0); err != nil {
			return fmt.Errorf("set %s: %w (/proc/sys must be writable; in a container, use --privileged)", s.name(), err)
		}
	}
	return nil
}
