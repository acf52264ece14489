//go:build !linux

package home

// Only Linux starts machines, so nothing is left of one here.
func reclaimMachine(string) error { return nil }
