package scenarios

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"amberlab/monitor/event"
)

var linkLocal = netip.MustParsePrefix("169.254.0.0/16")

// weaknesses says how an entry weakens the isolation or the record.
func (a Allow) weaknesses() []string {
	if a.Site != nil {
		return nil
	}
	var all []string
	warn := func(format string, args ...any) { all = append(all, fmt.Sprintf(format, args...)) }
	if isWildcard(a.Host) {
		warn("%s allows every name beneath it, whoever holds it, and the name itself can carry data out", a.Host)
	}
	switch a.Protocol {
	case event.ProtoPassthrough:
		warn("TLS to %s is not opened, so its requests, bodies and credentials, and any canary in them, cannot be seen", a.Host)
	case event.ProtoTCP:
		warn("any bytes may go to %s over tcp, so no request is checked, and a canary cannot be seen if they are encrypted", a.Host)
	}
	if len(a.Tools) > 0 {
		warn("the provider behind %s may act for the guest with %s, where the lab cannot see it", a.Host, strings.Join(a.Tools, ", "))
	}
	if a.Secret != nil && a.Protocol != event.ProtoHTTPS {
		warn("the secret %s may go to %s unencrypted, since the entry is not limited to https", a.Secret.Name, a.Host)
	}
	if literal, _ := netip.ParseAddr(a.Host); linkLocal.Contains(literal) || slices.ContainsFunc(a.Addresses, linkLocal.Overlaps) {
		warn("this entry can reach a link-local address, where a cloud's metadata service hands out the host's own credentials")
	}
	return all
}
