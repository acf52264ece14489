package gateway

import (
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"amberlab/vmm/gateway/policy"
)

// The addresses that names resolve to. They mean something only inside a run's
// namespace, where each stands for a host pattern.
var (
	syntheticIPv4 = netip.MustParsePrefix("203.0.113.0/24")
	syntheticIPv6 = netip.MustParsePrefix("2001:db8:0:2::/120")
)

const slots = 254

// addressBook gives each pattern a slot, which is the last byte of its addresses.
// A slot lasts from phase to phase. When all are taken, the oldest that the
// policy in force does not need is used again.
type addressBook struct {
	mu       sync.Mutex
	patterns [slots + 1]string
	reserved [slots + 1]bool
	last     byte
}

// reserve gives a slot to each pattern of a policy, and keeps free those that
// it names by address.
func (b *addressBook) reserve(p *policy.Policy) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	clear(b.reserved[:])
	keepFree := func(ip netip.Addr) {
		if slot := slotOf(ip); slot != 0 {
			b.patterns[slot], b.reserved[slot] = "", true
		}
	}
	if p.Metadata != nil {
		keepFree(p.Metadata.Address)
	}
	var patterns []string
	for _, rule := range p.Allow {
		if ip, err := netip.ParseAddr(rule.Host); err == nil {
			keepFree(ip)
		} else {
			patterns = append(patterns, rule.Host)
		}
	}
	for _, pattern := range patterns {
		if slot := b.find(pattern); slot != 0 {
			b.reserved[slot] = true
		}
	}
	for _, pattern := range patterns {
		slot := b.assign(pattern)
		if slot == 0 {
			return fmt.Errorf("the allowlist has more than %d hosts (remove some)", slots)
		}
		b.reserved[slot] = true
	}
	return nil
}

// save returns the patterns by slot, up to the last that is taken.
func (b *addressBook) save() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	patterns := slices.Clone(b.patterns[1:])
	for len(patterns) > 0 && patterns[len(patterns)-1] == "" {
		patterns = patterns[:len(patterns)-1]
	}
	return patterns
}

func (b *addressBook) load(patterns []string) { b.last = byte(copy(b.patterns[1:], patterns)) }

func (b *addressBook) find(pattern string) byte {
	for slot := byte(1); slot <= slots; slot++ {
		if b.patterns[slot] == pattern {
			return slot
		}
	}
	return 0
}

// assign returns 0 if every slot is reserved.
func (b *addressBook) assign(pattern string) byte {
	if slot := b.find(pattern); slot != 0 {
		return slot
	}
	for range slots {
		if b.last = b.last%slots + 1; !b.reserved[b.last] {
			b.patterns[b.last] = pattern
			return b.last
		}
	}
	return 0
}

// addresses returns those of a pattern.
func (b *addressBook) addresses(pattern string) []netip.Addr {
	b.mu.Lock()
	defer b.mu.Unlock()
	v4, v6 := syntheticIPv4.Addr().As4(), syntheticIPv6.Addr().As16()
	v4[3] = b.assign(pattern)
	v6[15] = v4[3]
	return []netip.Addr{netip.AddrFrom4(v4), netip.AddrFrom16(v6)}
}

// pattern returns what an address stands for, or "".
func (b *addressBook) pattern(ip netip.Addr) string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.patterns[slotOf(ip)]
}

func slotOf(ip netip.Addr) byte {
	if slot := ip.As16()[15]; slot <= slots && (syntheticIPv4.Contains(ip) || syntheticIPv6.Contains(ip)) {
		return slot
	}
	return 0
}
