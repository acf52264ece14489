//go:build linux

package e2b

import (
	"net/http"
	"net/netip"
	"strings"
)

const allTraffic = "0.0.0.0/0"

// network is the policy of a new sandbox, or an update to it.
type network struct {
	AllowOut []string `json:"allowOut"`
	// DenyOut changes nothing: all is denied but AllowOut, which comes first in E2B too.
	DenyOut  []string `json:"denyOut"`
	Internet bool     `json:"allow_internet_access"`

	AllowPublicTraffic   bool           `json:"allowPublicTraffic"`
	ExposeLocalhostPorts *bool          `json:"exposeLocalhostPorts"`
	MaskRequestHost      string         `json:"maskRequestHost"`
	HTTPSPorts           []int          `json:"httpsPorts"`
	DNSServers           []string       `json:"dnsServers"`
	EgressProxy          any            `json:"egressProxy"`
	Rules                map[string]any `json:"rules"`
}

var errInternet = failf(http.StatusForbidden, "no sandbox of this lab may have the whole internet (name the hosts that it needs in the network's allow_out, and ask an operator to grant them)")

// allowlist returns entries for the host, which holds each to the operator's policy.
func (n *network) allowlist() (allow []string, err error) {
	switch {
	case n.Internet:
		return nil, errInternet
	case n.AllowPublicTraffic:
		return nil, unsupported("ports that are open to all", "send the sandbox's traffic_access_token with each request")
	case isFalse(n.ExposeLocalhostPorts):
		return nil, unsupported("hiding ports on loopback", "every port needs the sandbox's traffic_access_token")
	case n.MaskRequestHost != "" || len(n.HTTPSPorts) > 0:
		return nil, unsupported("mask_request_host or https_ports", "serve plain HTTP in the sandbox")
	case len(n.DNSServers) > 0:
		return nil, unsupported("dns_servers", "the gateway answers for the hosts in allow_out")
	case n.EgressProxy != nil:
		return nil, unsupported("an egress proxy", "the gateway is the only way out")
	case len(n.Rules) > 0:
		return nil, unsupported("rules that change requests", "an operator's policy can give a host a secret that the guest never sees")
	}
	for _, entry := range n.DenyOut {
		if _, ok := addresses(entry); !ok {
			return nil, invalidf("%.100q in deny_out is no address or range (leave it out: all is denied but allow_out)", entry)
		}
	}
	for _, entry := range n.AllowOut {
		span, ok := addresses(entry)
		switch {
		case entry == "*" || ok && span.Bits() == 0:
			return nil, errInternet
		case ok && !span.IsSingleIP():
			return nil, unsupported("the range "+span.String()+" in allow_out", "name each host or address")
		case ok:
			entry = span.Addr().String()
		}
		allow = append(allow, entry)
	}
	return allow, nil
}

// addresses reads a range, or an address as the range of it alone.
func addresses(text string) (netip.Prefix, bool) {
	if strings.Contains(text, "/") {
		span, err := netip.ParsePrefix(text)
		return span, err == nil
	}
	address, err := netip.ParseAddr(text)
	return netip.PrefixFrom(address, address.BitLen()), err == nil
}

// setNetwork replaces the whole list, as E2B does.
func (c *call) setNetwork() error {
	var asked network
	if err := c.decode(&asked); err != nil {
		return err
	}
	allow, err := asked.allowlist()
	if err != nil {
		return err
	}
	return c.done(c.box.SetNetwork(c.ctx, allow))
}
