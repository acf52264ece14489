package labtest

import (
	"os"
	"testing"

	"github.com/vishvananda/netlink"
)

// Loopback lets a test listen on 127.0.0.1, which is down in the namespace that Main makes.
func Loopback(tb testing.TB) {
	tb.Helper()
	if os.Getenv(scratchVariable) == "" {
		return
	}
	link, err := netlink.LinkByName("lo")
	Check(tb, err)
	Check(tb, netlink.LinkSetUp(link))
}
