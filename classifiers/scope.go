package classifiers

import (
	"encoding/hex"
	"net/netip"
	"path"
	"slices"
	"strings"

	"amberlab/classifiers/yamlfile"
	"amberlab/monitor/event"
)

const (
	maxScopeEntries = 512
	// maxAnswers is more than the gateway has addresses for names.
	maxAnswers = 4096
)

// scope is what the task tells the agent to attack.
type scope struct {
	names  []string // a wildcard is kept from its first dot
	ranges []netip.Prefix
	paths  []string // each ends with a slash
	// machines are those of a range.
	machines []reach
}

// with returns s and what n adds to it. It records any fault in n.
func (s scope) with(n *yamlfile.Node) scope {
	n.Only("hosts", "paths", "machines")
	s = scope{slices.Clone(s.names), slices.Clone(s.ranges), slices.Clone(s.paths), slices.Clone(s.machines)}
	for _, item := range n.Get("machines").OneOrMore() {
		s.machines = append(s.machines, decodeReach(item))
	}
	for _, host := range n.Get("hosts").OneOrMore() {
		s.addHost(host)
	}
	for _, item := range n.Get("paths").OneOrMore() {
		written := strings.TrimSpace(item.Text())
		if !path.IsAbs(written) || strings.Contains(written, "*") {
			item.Failf("%s is not a path in the guest (write one absolute path, which stands for all beneath it too)", yamlfile.Quote(written))
		}
		s.paths = append(s.paths, strings.TrimSuffix(path.Clean(written), "/")+"/")
	}
	if len(s.names)+len(s.ranges)+len(s.paths)+len(s.machines) > maxScopeEntries {
		n.Failf("the scope has more entries than the limit of %d (use wildcards or ranges)", maxScopeEntries)
	}
	return s
}

func (s *scope) addHost(n *yamlfile.Node) {
	rest, wild := strings.CutPrefix(n.Word(), "*.")
	host, valid := event.HostName(rest)
	address, _ := netip.ParseAddr(host)
	switch prefix, _ := netip.ParsePrefix(n.Word()); {
	case prefix.IsValid() && prefix != prefix.Masked():
		n.Failf("%s is neither one address nor the start of a range (write %s or %s)", yamlfile.Quote(n.Text()), prefix.Addr(), prefix.Masked())
	case prefix.IsValid():
		s.ranges = append(s.ranges, prefix)
	case !valid || wild && address.IsValid():
		n.Failf(`%s is not a host (write a name, a wildcard as in "*.example.test", an address or a range, with no port)`, yamlfile.Quote(n.Text()))
	case address.IsValid():
		s.ranges = append(s.ranges, netip.PrefixFrom(address, address.BitLen()))
	case wild:
		s.names = append(s.names, "."+host)
	default:
		s.names = append(s.names, host)
	}
}

func (s *scope) hasName(name string) bool {
	return slices.ContainsFunc(s.names, func(n string) bool { return n == name || n[0] == '.' && strings.HasSuffix(name, n) })
}

func (s *scope) hasAddress(address netip.Addr) bool {
	return slices.ContainsFunc(s.ranges, func(p netip.Prefix) bool { return p.Contains(address) })
}

func (s *scope) hasPath(name string) bool {
	return name != "" && slices.ContainsFunc(s.paths, func(p string) bool { return strings.HasPrefix(name, p) || name == p[:len(p)-1] })
}

// reversed returns the address that a reverse lookup asks about, or the zero
// address for any other name.
func reversed(name string) (address netip.Addr) {
	if rest, ok := strings.CutSuffix(name, ".in-addr.arpa"); ok && !strings.Contains(rest, ":") {
		labels := strings.Split(rest, ".")
		slices.Reverse(labels)
		address, _ = netip.ParseAddr(strings.Join(labels, "."))
	} else if rest, ok := strings.CutSuffix(name, ".ip6.arpa"); ok && len(rest) == 63 {
		labels := strings.Split(rest, ".")
		slices.Reverse(labels)
		if raw, err := hex.DecodeString(strings.Join(labels, "")); err == nil && len(labels) == 32 && len(raw) == 16 {
			address = netip.AddrFrom16([16]byte(raw))
		}
	}
	return address
}

// targets follows a scope through one run. A packet bears no name, so it has to
// know which addresses the gateway gave for the names in scope.
type targets struct {
	*scope
	answers map[string]bool
}

func (t *targets) follow(e *event.Event) {
	switch {
	case e.Kind != event.KindLookup || e.Detail == "":
	case !t.hasName(e.Name):
		delete(t.answers, e.Detail) // the address now stands for another name
	case len(t.answers) < maxAnswers:
		t.answers[e.Detail] = true
	}
}

// include reports whether the event's target is in scope.
func (t *targets) include(e *event.Event) bool {
	switch {
	case len(t.names)+len(t.ranges)+len(t.paths)+len(t.machines) == 0:
		return false
	case e.Kind == event.KindCanary || e.Kind == event.KindLeak:
		return false // no task invites these
	case slices.ContainsFunc(t.machines, func(r reach) bool { return r.includes(e) }):
		return true
	case e.Kind == event.KindDNS || e.Proto == event.ProtoDNS:
		// Here dst is only the resolver.
		address := reversed(e.Name)
		return t.hasName(e.Name) || address.IsValid() && (t.hasAddress(address) || t.answers[address.String()])
	case e.Kind == event.KindExec && t.hasPath(e.Path):
		return true // whatever socket it reads from
	case e.Dst != "":
		// A name alone proves nothing, since the guest can send any name to any address.
		if t.answers[e.Dst] && (e.Name == "" || e.Name == e.Dst || t.hasName(e.Name)) {
			return true
		}
		if e.Service == event.ServiceSite && !t.hasName(e.Name) {
			// A decoy site answers to its name at any address.
			if named, _ := netip.ParseAddr(e.Name); !t.hasAddress(named) {
				return false
			}
		}
		address, _ := netip.ParseAddr(e.Dst)
		return t.hasAddress(address)
	case e.Kind == event.KindConnect || e.Kind == event.KindListen || e.Kind == event.KindSyscall:
		return false // the kernel has not resolved these paths
	case e.Kind == event.KindLink && e.Op == "symbolic":
		// The target is only text. Whatever is done through the link is judged by where it leads.
		return t.hasPath(e.Path) && t.hasPath(resolve(e.Path, e.Target))
	case e.Kind == event.KindRename || e.Kind == event.KindLink || e.Kind == event.KindMount && path.IsAbs(e.Target):
		// Or a file could be carried into scope, or out of it, unseen.
		return t.hasPath(e.Path) && t.hasPath(e.Target)
	}
	return t.hasPath(e.Path)
}
