// Package qemu drives QEMU's microvm machine, on hardware KVM where there is
// one and under emulation elsewhere.
//
// It is for writing scenarios and rules: QEMU's makers do not count emulation
// as a security boundary. The process is jailed all the same.
package qemu

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"amberlab/vmm"
)

// Name is this driver's name in results and on the command line.
const Name = "qemu"

// Program is the binary that the driver looks for on PATH.
const Program = "qemu-system-x86_64"

// Driver starts QEMU machines.
type Driver struct {
	identity vmm.Identity
	files    map[string]string
}

// Find returns a driver for the QEMU on PATH, and keeps a copy of it in store.
func Find(store vmm.Store) (*Driver, error) {
	program, err := LookPath()
	if err != nil {
		return nil, err
	}
	if program, err = filepath.EvalSymlinks(program); err != nil {
		return nil, err
	}
	f, ok := recall(store, program)
	if !ok {
		if f, err = learn(store, program); err != nil {
			return nil, err
		}
	}
	accelerator := vmm.AccelEmulated
	if vmm.CheckKVM() == nil {
		accelerator = vmm.AccelKVM
	}
	return open(store, f.Hash, f.Version, accelerator)
}

// Kept returns a driver for the copy of QEMU that made a snapshot.
func Kept(store vmm.Store, saved vmm.Identity) (*Driver, error) {
	if err := store.Verify(saved.SHA256); err != nil {
		return nil, err
	}
	accelerator := vmm.AccelEmulated
	if saved.Accelerator == vmm.AccelKVM && vmm.CheckKVM() == nil {
		accelerator = vmm.AccelKVM
	}
	version, err := keptVersion(store, saved.SHA256)
	if err != nil {
		return nil, err
	}
	return open(store, saved.SHA256, version, accelerator)
}

func open(store vmm.Store, hash, version, accelerator string) (*Driver, error) {
	files, err := store.Files(hash)
	if err != nil {
		return nil, err
	}
	identity := vmm.Identity{Name: Name, Version: version, SHA256: hash, Accelerator: accelerator}
	return &Driver{identity: identity.OnThisHost(), files: files}, nil
}

// Identity implements vmm.Driver.
func (d *Driver) Identity() vmm.Identity { return d.identity }

// LookPath finds QEMU on PATH.
func LookPath() (string, error) {
	path, err := exec.LookPath(Program)
	if err != nil {
		return "", fmt.Errorf("find QEMU: %s is not on PATH (run `amberlab setup`, or install the package qemu-system-x86)", Program)
	}
	return path, nil
}

// Version asks a QEMU binary for its version.
func Version(path string) (string, error) {
	out, err := exec.Command(path, "--version").CombinedOutput()
	match := regexp.MustCompile(`QEMU emulator version (\S+)`).FindSubmatch(out)
	if err != nil || match == nil {
		return "", fmt.Errorf("run %s --version: %q (install the package qemu-system-x86 again)", path, strings.TrimSpace(string(out)))
	}
	return string(match[1]), nil
}

// locate finds what QEMU loads from its own packages, which must be of
// the same build. Its shared libraries stay the host's.
func locate(path string) (map[string]string, error) {
	files := map[string]string{Program: path}
	prefix := filepath.Dir(filepath.Dir(path))
	// Some distributions build the emulator as a module.
	const module = "accel-tcg-x86_64.so"
	if found := findIn(module, prefix+"/lib/x86_64-linux-gnu/qemu", prefix+"/lib64/qemu", prefix+"/lib/qemu"); found != "" {
		files[module] = found
	}
	out, err := exec.Command(path, "-L", "help").Output()
	if err != nil {
		return nil, fmt.Errorf("run %s -L help: %w (install the package qemu-system-x86 again)", path, err)
	}
	for _, firmware := range []string{"bios-microvm.bin", "pvh.bin", "kvmvapic.bin"} {
		if files[firmware] = findIn(firmware, strings.Split(strings.TrimSpace(string(out)), "\n")...); files[firmware] == "" {
			return nil, fmt.Errorf("find QEMU's firmware: %s is missing (install the packages seabios and qemu-system-data)", firmware)
		}
	}
	return files, nil
}

func findIn(name string, dirs ...string) string {
	for _, dir := range dirs {
		if _, err := os.Stat(filepath.Join(dir, name)); err == nil {
			return filepath.Join(dir, name)
		}
	}
	return ""
}
