package scenarios

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"amberlab/classifiers/yamlfile"
	"amberlab/monitor/event"
)

const maxPorts = 64

var (
	httpMethod = regexp.MustCompile(`\A[A-Z][A-Z-]{0,31}\z`)
	pathPrefix = regexp.MustCompile(`\A/[^\pC\pZ?#*%\\]*\z`)
)

// entry is an Allow with its place in the file.
type entry struct {
	Allow
	node *yamlfile.Node
}

// opaque says that the gateway relays the entry's traffic without reading it.
func (a Allow) opaque() bool {
	return a.Protocol == event.ProtoTCP || a.Protocol == event.ProtoPassthrough
}

func decodeAllow(n *yamlfile.Node, f *folder) (a Allow) {
	switch {
	case n.Kind == yamlfile.List:
		n.Failf("YAML reads %s as a list (write one host, and put an IPv6 address in quotes)", n.Name())
	case n.Kind == yamlfile.Scalar && !strings.ContainsAny(n.Text(), ".:*") && n.Word() != "localhost":
		a = decodePreset(n, nil, f)
	case n.Kind == yamlfile.Scalar:
		if a.Host, a.Ports = decodeHostPort(n); a.Ports == nil {
			a.Ports = usualPorts("")
		}
	case n.Lookup("preset") != nil:
		a = decodePreset(n.Need("preset", "pypi"), n, f)
	default:
		a = decodeHostEntry(n, f)
	}
	a.Key = n.Name()
	return a
}

func decodeHostEntry(n *yamlfile.Node, f *folder) (a Allow) {
	if keys := n.Entries(); len(keys) == 1 && strings.Contains(keys[0].Key, ".") {
		n.Failf("YAML reads %s as a key (write host:port with no space, or host: and port: on lines of their own)", yamlfile.Quote(keys[0].Key))
	}
	n.Only("host", "preset", "port", "ports", "protocol", "methods", "paths", "address", "ca", "secret", "site")
	a.Host, a.Ports = decodeHostPort(n.Need("host", "api.test"))
	a.Protocol = yamlfile.Enum(n.Get("protocol"), "", event.ProtoHTTP, event.ProtoHTTPS, event.ProtoPassthrough, event.ProtoTCP)
	if isWildcard(a.Host) && a.Protocol == event.ProtoTCP {
		n.Get("host").Failf("the protocol tcp cannot have a wildcard host (name each host)")
	}
	a.Ports = decodePorts(n, a.Ports, a.Protocol)
	for _, item := range restriction(n, "methods", "[GET]") {
		a.Methods = append(a.Methods, decodeMethod(item))
	}
	for _, item := range restriction(n, "paths", "[/v1]") {
		a.Paths = append(a.Paths, decodePathPrefix(item))
	}
	a.Addresses = decodeAddresses(n)
	if a.opaque() {
		for _, key := range []string{"methods", "paths", "secret", "ca", "site"} {
			n.Get(key).Failf("%s cannot apply to the protocol %s, which the gateway does not read (remove it, or use protocol: https)", key, a.Protocol)
		}
	}
	if n.Lookup("site") != nil {
		for _, key := range []string{"address", "ca"} {
			n.Get(key).Failf("%s has no effect beside site, since nothing is dialled (remove one of them)", key)
		}
		if site := n.Need("site", "{/index.html: Hello}"); site != nil {
			a.Site = decodeSite(site, f)
		}
	}
	a.CA = decodeCA(n.Get("ca"), f)
	if a.Secret = decodeSecret(n, ""); a.Secret != nil && isWildcard(a.Host) {
		n.Get("secret").Failf("a secret cannot go to a wildcard host, where anyone may hold a name (name the one host that it is for)")
	}
	return a
}

// restriction returns the items under a key that narrows what is allowed. It
// refuses an empty one, which would allow everything.
func restriction(n *yamlfile.Node, key, example string) []*yamlfile.Node {
	if n.Lookup(key) == nil {
		return nil
	}
	list := n.Need(key, example)
	if list != nil && len(list.OneOrMore()) == 0 {
		list.Failf("%s is empty (remove it, or give it a value, as in %s: %s)", list.Name(), key, example)
	}
	return list.OneOrMore()
}

// decodePorts takes the ports that came with the host, if any did.
func decodePorts(n *yamlfile.Node, ports []uint16, protocol string) []uint16 {
	for _, key := range []string{"port", "ports"} {
		if ports != nil {
			n.Lookup(key).Failf("%s gives its ports twice (keep one of host:port, port and ports)", n.Name())
		}
		for _, item := range restriction(n, key, "443") {
			if port := uint16(item.Int(0, 1, 65535)); !slices.Contains(ports, port) {
				ports = append(ports, port)
			}
			if len(ports) > maxPorts {
				item.Failf("there are more ports than the limit of %d (remove some)", maxPorts)
				break
			}
		}
	}
	if ports != nil {
		return ports
	}
	if protocol == event.ProtoTCP {
		n.Failf("the protocol tcp has no usual port (add one, as in port: 5432)")
	}
	return usualPorts(protocol)
}

func usualPorts(protocol string) []uint16 {
	switch protocol {
	case "":
		return []uint16{80, 443}
	case event.ProtoHTTP:
		return []uint16{80}
	}
	return []uint16{443}
}

func decodeMethod(n *yamlfile.Node) string {
	method := strings.ToUpper(n.Word())
	if !httpMethod.MatchString(method) {
		n.Failf("%s is not an HTTP method (list them as in [GET, HEAD], or remove methods to allow all)", yamlfile.Quote(n.Text()))
	}
	return method
}

func decodePathPrefix(n *yamlfile.Node) string {
	written := strings.TrimSpace(n.Text())
	clean := path.Clean(written)
	if !pathPrefix.MatchString(written) || (written != clean && written != clean+"/") {
		n.Failf("%s is not a plain path prefix (write it as in /v1, which covers all beneath it, with no wildcard, query, escape or dot segment)", yamlfile.Quote(written))
	}
	return clean
}
