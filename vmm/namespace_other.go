//go:build !linux

package vmm

// Other systems read snapshots, and start no machine.
type namespace struct{}
