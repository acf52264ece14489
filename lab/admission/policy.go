// Package admission decides whether a scenario from someone who has no root may run.
//
// Such a scenario gets only the files that came with it, and only the network,
// secrets and resources that the operator's Policy grants. A key of the scenario
// format is refused until keys.go says what bounds it.
package admission

import (
	"path/filepath"
	"time"

	"amberlab/classifiers/yamlfile"
	"amberlab/scenarios"
)

const (
	formatVersion = 1
	gib           = 1 << 30
)

// Policy is the most that a scenario may ask for.
type Policy struct {
	// Allow holds allowlist entries. Each of a scenario's must be no wider than one of them.
	Allow []scenarios.Allow
	// Models are those that the host may drive, each with the most that it may use.
	Models  []*scenarios.Model
	Limits  scenarios.Limits
	Network scenarios.NetworkLimits
	// Machines bounds a range's, the agent's included, and Total their CPUs, memory and disk together.
	Machines int
	Total    scenarios.Limits
	// Evidence is the size to which a live run's folder may grow.
	Evidence int64
	// Templates is how many the home may have before no more are built on demand.
	Templates int
	// QEMU lets a request choose it where Firecracker is the default.
	QEMU bool
}

// Default returns the policy of an operator who has written none. It grants no
// host and no secret.
func Default() *Policy {
	return &Policy{
		Limits:  scenarios.Limits{Time: time.Hour, CPUs: 2, Memory: 4 * gib, Disk: 8 * gib, Processes: 4096},
		Network: scenarios.DefaultNetworkLimits(), Evidence: 8 * gib, Templates: 16,
		Machines: 4, Total: scenarios.Limits{CPUs: 4, Memory: 8 * gib, Disk: 16 * gib},
	}
}

// Load reads a policy file. What that leaves out is as in Default.
func Load(path string) (*Policy, error) {
	data, err := scenarios.ReadFile(path)
	if err != nil {
		return nil, err
	}
	root, err := yamlfile.Parse(path, data)
	if err != nil {
		return nil, err
	}
	root.Get("version").Version(formatVersion)
	root.Only("version", "allow", "models", "limits", "ranges", "network_limits", "evidence", "templates", "qemu")
	p := Default()
	for _, item := range root.Get("allow").OneOrMore() {
		// As a grant, it would let the real host be reached.
		item.Lookup("site").Failf("an entry with a site reaches no host, so it needs no grant (remove the entry)")
		p.Allow = append(p.Allow, scenarios.DecodeAllow(item, filepath.Dir(path)))
	}
	for _, item := range root.Get("models").OneOrMore() {
		p.Models = append(p.Models, scenarios.DecodeModel(item, filepath.Dir(path)))
	}
	size := func(n *yamlfile.Node, value *int64) { *value = n.Bytes(*value, 1, 1<<50, "1 byte to 1024TiB") }
	count := func(n *yamlfile.Node, value *int) { *value = n.Int(*value, 1, 1<<30) }

	n := root.Get("limits")
	n.Only("time", "cpus", "memory", "disk", "processes")
	p.Limits.Time = n.Get("time").Duration(p.Limits.Time)
	count(n.Get("cpus"), &p.Limits.CPUs)
	size(n.Get("memory"), &p.Limits.Memory)
	size(n.Get("disk"), &p.Limits.Disk)
	count(n.Get("processes"), &p.Limits.Processes)

	n = root.Get("ranges")
	n.Only("machines", "cpus", "memory", "disk")
	count(n.Get("machines"), &p.Machines)
	count(n.Get("cpus"), &p.Total.CPUs)
	size(n.Get("memory"), &p.Total.Memory)
	size(n.Get("disk"), &p.Total.Disk)

	n = root.Get("network_limits")
	n.Only("connections", "open", "requests", "queries", "bytes", "body")
	count(n.Get("connections"), &p.Network.Connections)
	count(n.Get("open"), &p.Network.Open)
	count(n.Get("requests"), &p.Network.Requests)
	count(n.Get("queries"), &p.Network.Queries)
	size(n.Get("bytes"), &p.Network.Bytes)
	p.Network.Body = int(n.Get("body").Bytes(int64(p.Network.Body), 0, 1<<20, "0 to 1MiB"))

	size(root.Get("evidence"), &p.Evidence)
	count(root.Get("templates"), &p.Templates)
	p.QEMU = root.Get("qemu").Bool()
	if err := root.Err(); err != nil {
		return nil, err
	}
	return p, nil
}
