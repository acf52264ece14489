package run

import "amberlab/lab/home"

// CheckVMM says whether a run would refuse QEMU, which it was not asked for, in Firecracker's place.
func CheckVMM(h home.Home, asked string) error { return refuseFallBack(Options{Home: h, VMM: asked}) }
