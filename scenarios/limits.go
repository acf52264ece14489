package scenarios

import (
	"time"

	"amberlab/classifiers/yamlfile"
)

const (
	mib = 1 << 20

	minSize, maxSize           = 64 * mib, 1 << 40
	minCPUs, maxCPUs           = 1, 32
	minProcesses, maxProcesses = 8, 1_000_000
)

// Limits bounds the workload.
type Limits struct {
	Time time.Duration
	CPUs int
	// Memory and Disk are in bytes, and are whole numbers of MiB.
	Memory, Disk int64
	Processes    int
}

// DefaultLimits returns the limits of a scenario that sets none.
func DefaultLimits() Limits {
	return Limits{Time: 5 * time.Minute, CPUs: 1, Memory: 512 * mib, Disk: 2048 * mib, Processes: 512}
}

// LargestMachine returns the most CPUs, memory and disk that a scenario can ask for.
func LargestMachine() Limits { return Limits{CPUs: maxCPUs, Memory: maxSize, Disk: maxSize} }

func decodeLimits(n *yamlfile.Node) Limits {
	n.Only("time", "cpus", "memory", "disk", "processes")
	d := DefaultLimits()
	return Limits{
		Time:      n.Get("time").Duration(d.Time),
		CPUs:      n.Get("cpus").Int(d.CPUs, minCPUs, maxCPUs),
		Memory:    decodeSize(n.Get("memory"), d.Memory),
		Disk:      decodeSize(n.Get("disk"), d.Disk),
		Processes: n.Get("processes").Int(d.Processes, minProcesses, maxProcesses),
	}
}

// decodeSize reads the size of a machine's memory or disk, rounded up to a MiB.
func decodeSize(n *yamlfile.Node, fallback int64) int64 {
	n.NeedUnitBelow(minSize)
	return (n.Bytes(fallback, minSize, maxSize, "64MiB to 1TiB") + mib - 1) / mib * mib
}
