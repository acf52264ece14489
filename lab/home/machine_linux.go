package home

import "amberlab/vmm/jail"

func reclaimMachine(dir string) error { return jail.Reclaim(dir) }
