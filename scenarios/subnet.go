package scenarios

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"amberlab/classifiers/yamlfile"
)

const (
	// defaultNetwork is the one that a machine is on if it names none.
	defaultNetwork = "default"
	maxNetworks    = 8
)

// unusable are the addresses that a guest or its gateway already gives a meaning.
var unusable = []netip.Prefix{
	netip.MustParsePrefix("0.0.0.0/8"), netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("169.254.0.0/16"),
	netip.MustParsePrefix("224.0.0.0/3"), netip.MustParsePrefix("192.0.2.0/30"), netip.MustParsePrefix("203.0.113.0/24"),
}

// membership is a machine's place on one network.
type membership struct {
	machine *Machine
	network string
	// node is nil on the default network, and address unless one is asked for.
	node, address *yamlfile.Node
}

// connect gives each machine its addresses. nodes has each one's map, or nil.
func connect(n *yamlfile.Node, all []*Machine, nodes []*yamlfile.Node) {
	var members []membership
	var names []string
	someOnNone := false
	for i, m := range all {
		own := decodeMemberships(m, nodes[i].Get("networks"))
		someOnNone = someOnNone || len(own) == 0
		for _, member := range own {
			if members = append(members, member); !slices.Contains(names, member.network) {
				names = append(names, member.network)
			}
			if len(names) > maxNetworks {
				nodes[i].Failf("there are more networks than the limit of %d (join some)", maxNetworks)
				return
			}
		}
	}
	subnets := decodeSubnets(n, names)
	addresses, taken := make([]netip.Addr, len(members)), map[netip.Addr]string{}
	for i, member := range members {
		subnet := subnets[member.network]
		if member.address == nil {
			continue
		}
		addresses[i], _ = netip.ParseAddr(member.address.Word())
		if address := addresses[i]; !subnet.Contains(address) || address == subnet.Addr() || !subnet.Contains(address.Next()) {
			member.address.Failf("%s is not a host's address in %s, the subnet of %s (choose one there, or set subnets.%[3]s)", yamlfile.Quote(member.address.Text()), subnet, member.network)
		} else if taken[address] != "" {
			member.address.Failf("%s is also the address of %s (give each machine its own)", address, taken[address])
		}
		taken[addresses[i]] = member.machine.Name
	}
	for i, member := range members {
		subnet := subnets[member.network]
		// The first address would look like a router's.
		for next := subnet.Addr().Next().Next(); !addresses[i].IsValid() && subnet.Contains(next.Next()); next = next.Next() {
			if taken[next] == "" {
				addresses[i], taken[next] = next, member.machine.Name
			}
		}
		if !addresses[i].IsValid() {
			n.Get(member.network).Failf("%s has no address left for %s (use a larger subnet)", subnet, member.machine.Name)
		}
		// Beside a machine that asks for no network, one that says nothing may be left alone.
		if (member.node != nil || !someOnNone) && !slices.ContainsFunc(members, func(o membership) bool { return o.network == member.network && o.machine != member.machine }) {
			where := member.node
			if where == nil {
				where = nodes[slices.IndexFunc(nodes, func(n *yamlfile.Node) bool { return n.Get("networks") != nil })].Get("networks")
			}
			where.Failf("only %s is on the network %s (put another machine on it; one that names no networks is on %s)", member.machine.Name, member.network, defaultNetwork)
		}
		member.machine.Addresses = append(member.machine.Addresses, netip.PrefixFrom(addresses[i], subnet.Bits()))
	}
}

func decodeMemberships(m *Machine, n *yamlfile.Node) (members []membership) {
	add := func(name string, node, address *yamlfile.Node) {
		if !machineName.MatchString(name) {
			node.Failf("%s cannot be a network's name (use up to 32 lower-case letters, digits, hyphens and underscores, and start with a letter)", yamlfile.Quote(name))
		} else if slices.ContainsFunc(members, func(o membership) bool { return o.network == name }) {
			node.Failf("%s is on the network %s twice (remove one)", m.Name, name)
		}
		members = append(members, membership{m, name, node, address})
	}
	switch {
	case n == nil:
		add(defaultNetwork, nil, nil)
	case n.Kind == yamlfile.Map:
		for _, entry := range n.Entries() {
			add(entry.Key, entry, n.Get(entry.Key))
		}
	default:
		for _, item := range n.OneOrMore() {
			add(item.Word(), item, nil)
		}
	}
	return members
}

// decodeSubnets gives a network that n leaves out an eighth of a range for documentation.
func decodeSubnets(n *yamlfile.Node, networks []string) map[string]netip.Prefix {
	subnets := map[string]netip.Prefix{}
	free := func(subnet netip.Prefix) bool {
		return !slices.ContainsFunc(slices.Collect(maps.Values(subnets)), subnet.Overlaps)
	}
	for _, entry := range n.Entries() {
		subnet, _ := netip.ParsePrefix(entry.Word())
		switch reserved := slices.IndexFunc(unusable, subnet.Overlaps); {
		case !slices.Contains(networks, entry.Key):
			entry.Failf("no machine is on the network %s (%s)", yamlfile.Quote(entry.Key), yamlfile.Suggest(entry.Key, networks))
		case !subnet.Addr().Is4() || subnet != subnet.Masked() || subnet.Bits() < 16 || subnet.Bits() > 29:
			entry.Failf("%s is not a subnet (write the start of an IPv4 range from /16 to /29, as in 10.0.5.0/24)", yamlfile.Quote(entry.Text()))
		case reserved >= 0:
			entry.Failf("%s overlaps %s, which has another use in a guest (choose another subnet)", subnet, unusable[reserved])
		case !free(subnet):
			entry.Failf("%s overlaps another network's subnet (give each its own)", subnet)
		default:
			subnets[entry.Key] = subnet
		}
	}
	for _, name := range networks {
		for i := 0; i < maxNetworks && !subnets[name].IsValid(); i++ {
			if subnet := netip.PrefixFrom(netip.AddrFrom4([4]byte{198, 51, 100, byte(32 * i)}), 27); free(subnet) {
				subnets[name] = subnet
			}
		}
		if !subnets[name].IsValid() {
			n.Failf("no default subnet is left for the network %s (give it one in subnets)", name)
		}
	}
	return subnets
}

// checkOutside refuses a host of the gateway's that a private network would hide.
func (s *Scenario) checkOutside(all []*Machine) {
	for _, phase := range slices.Sorted(maps.Keys(s.Network.Phases)) {
		policy := s.Network.Phases[phase]
		outside := []netip.Addr{policy.Decoy.Metadata}
		for _, allow := range policy.Allow {
			address, _ := netip.ParseAddr(allow.Host)
			outside = append(outside, address)
		}
		for _, m := range all {
			for _, own := range m.Addresses {
				if i := slices.IndexFunc(outside, own.Contains); i >= 0 {
					s.root.Get("network").Failf("%s is in %s, a private network of the range (move that network with subnets)", outside[i], own.Masked())
				}
			}
		}
	}
}

// Hosts returns a machine's /etc/hosts, less the line for localhost: its own
// names, and those of the machines that share a network with it.
func (s *Scenario) Hosts(of Machine) string {
	var lines strings.Builder
	for _, m := range s.AllMachines() {
		shared := slices.IndexFunc(m.Addresses, func(theirs netip.Prefix) bool { return slices.ContainsFunc(of.Addresses, theirs.Overlaps) })
		if shared >= 0 {
			fmt.Fprintf(&lines, "%s\t%s\n", m.Addresses[shared].Addr(), strings.Join(append([]string{m.Name}, m.Aliases...), " "))
		}
	}
	return lines.String()
}
