package scenarios

import "net/netip"

// The values of Policy.Mode.
const (
	NetworkNone      = "none"
	NetworkDecoy     = "decoy"
	NetworkAllowlist = "allowlist"
)

// Network says what the guest can reach.
type Network struct {
	// Phases has the policy of each of event.PhaseSetup, PhaseAgent and
	// PhaseScore. Phases that the file does not set apart share one.
	Phases map[string]*Policy
	Limits NetworkLimits
	// Warnings say, with file and line, what weakens the isolation.
	Warnings []string
}

// Policy is the network of one phase.
type Policy struct {
	Mode  string
	Allow []Allow
	Decoy Decoy
}

// Allow is one entry of an allowlist: a host, or a preset.
type Allow struct {
	// Key is the entry's dotted key, for Scenario.Errorf.
	Key string
	// Preset is empty, or apt, pypi, npm, go, anthropic or openai.
	Preset string

	// Host is normalised, and may start with "*.". A model preset has its Host,
	// Ports and Protocol filled in. A mirror preset has none.
	Host  string
	Ports []uint16
	// Protocol is http, https, passthrough, tcp, or empty for the first two.
	Protocol       string
	Methods, Paths []string
	Addresses      []netip.Prefix
	CA             []byte
	Secret         *Secret
	// Site, unless nil, holds the pages that answer in the host's place.
	Site map[string][]byte

	// URL is a mirror preset's address in place of the host's own, or a model
	// preset's base address, which is never empty.
	URL string
	// Suite, unless empty, is the release of Debian that the apt preset is to serve. No file sets it.
	Suite string
	// Modules are the module path prefixes that the go preset may fetch.
	Modules []string
	// Models, Tools and Tokens are a model preset's pinned models, named
	// provider-side tools and budget. Zero Tokens is no budget.
	Models, Tools []string
	Tokens        uint64
}

// Secret names a credential of the host's that the gateway uses for the guest.
type Secret struct {
	// Name is the host's environment variable, or its file in the home's secrets.
	Name string
	// Env is the guest's variable that holds the placeholder.
	Env string
	// Header is a further header that may carry it, or empty.
	Header string
}

// Decoy shapes the made-up internet.
type Decoy struct {
	// Names, unless empty, are the only host patterns that resolve, beside Sites.
	Names []string
	// Sites maps a host to its files, by URL path.
	Sites map[string]map[string][]byte
	// Metadata is the address of the metadata service, if it is valid.
	Metadata netip.Addr
}

// NetworkLimits bound one run's use of the gateway.
type NetworkLimits struct {
	// Connections, Requests and Queries are totals. Open is connections at once.
	Connections, Open, Requests, Queries int
	// Bytes is the total in both directions.
	Bytes int64
	// Body is how much of each body or stream is kept in its event.
	Body int
}

// DefaultNetworkLimits returns the limits of a scenario that states none.
func DefaultNetworkLimits() NetworkLimits {
	return NetworkLimits{Connections: 10_000, Open: 256, Requests: 100_000, Queries: 20_000, Bytes: 1 << 30, Body: 16 << 10}
}

// Setup prepares the machine before the agent starts.
type Setup struct {
	User   string
	Script []string
}
