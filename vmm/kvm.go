//go:build linux

package vmm

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// KVMDevice is the kernel's interface to hardware virtualisation.
const KVMDevice = "/dev/kvm"

// CheckKVM says why this host has no hardware KVM to use, or returns nil.
func CheckKVM() error {
	_, err := os.Stat("/sys/module/kvm_pvm")
	return checkKVM(strings.Fields(cpuField("flags")), err == nil, KVMDevice)
}

func checkKVM(cpuFlags []string, paravirtual bool, device string) error {
	// This device opens and makes VMs, but a stock kernel stalls on it, and it
	// is reported to crash hosts. So it is ruled out before it is touched.
	if paravirtual {
		return fmt.Errorf("%s comes from the paravirtual kvm_pvm module, which cannot run a stock kernel (use bare metal, or a VM with nested virtualisation)", device)
	}
	if !slices.Contains(cpuFlags, "vmx") && !slices.Contains(cpuFlags, "svm") {
		return errors.New("the CPU has neither the vmx nor the svm flag (turn on virtualisation in the firmware, or nested virtualisation for this VM)")
	}
	kvm, err := os.OpenFile(device, os.O_RDWR, 0)
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w (run as root)", err)
	} else if err != nil {
		return fmt.Errorf("%w (load the kvm_intel or kvm_amd module)", err)
	}
	defer kvm.Close()
	const createVM = 0xae01
	for {
		vm, err := unix.IoctlRetInt(int(kvm.Fd()), createVM)
		if errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil {
			return fmt.Errorf("create a VM on %s: %w (stop any other hypervisor that holds the CPU)", device, err)
		}
		return unix.Close(vm)
	}
}
