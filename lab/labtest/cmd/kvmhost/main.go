// Command kvmhost runs a command on a host that has KVM.
//
//	kvmhost FOLDER COMMAND...
//
// The command starts in FOLDER, with no route out. Where this host has hardware
// KVM, it runs here. Elsewhere it runs in an emulated host: one of the lab's own
// QEMU guests, whose emulated CPU offers AMD virtualisation. That is real KVM and
// real cgroups, only much slower. Either way AMBERLAB_HOME is a new
// home that has this one's image and engine.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"

	"amberlab/envd/client"
	"amberlab/lab/guestinit"
	"amberlab/lab/home"
	"amberlab/lab/image"
	"amberlab/replay/restore"
	"amberlab/vmm"
	"amberlab/vmm/network"
	"amberlab/vmm/qemu"
)

// The folders that the command gets, under the root of the emulated host.
const (
	folderPath = "/opt/suite"
	homePath   = "/opt/home"
)

func main() {
	if len(os.Args) < 3 {
		fmt.Fprintln(os.Stderr, "usage: kvmhost FOLDER COMMAND...")
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1], os.Args[2:])
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "kvmhost:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, folder string, args []string) error {
	h, err := home.FromEnvironment()
	if err != nil {
		return err
	}
	from, err := image.Find(h)
	if err != nil {
		return fmt.Errorf("%w (run `amberlab setup`)", err)
	}
	work, err := h.NewScratch(ctx, "kvmhost")
	if err != nil {
		return err
	}
	defer work.Close()
	root := filepath.Join(work.Dir, "seed", "upper")
	err = errors.Join(
		os.MkdirAll(root+homePath+"/images", 0o755),
		copyTree("--link", from.Dir, root+homePath+"/images/"),
		copyTree("--link", h.Engine(), root+homePath+"/engine"),
		copyTree("--no-preserve=ownership", folder, root+folderPath),
	)
	if err != nil {
		return err
	}
	why := vmm.CheckKVM()
	if why != nil {
		fmt.Printf("kvmhost: in an emulated host, because %v\n", why)
		return emulate(ctx, h, from, work, args)
	}
	fmt.Println("kvmhost: on this host's own KVM")
	command := exec.CommandContext(ctx, args[0], args[1:]...)
	command.Dir, command.Env = root+folderPath, append(os.Environ(), home.Variable+"="+root+homePath)
	command.Stdout, command.Stderr = os.Stdout, os.Stderr
	command.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET}
	return command.Run()
}

func copyTree(how, from, to string) error {
	if out, err := exec.Command("cp", "--archive", "--dereference", how, from, to).CombinedOutput(); err != nil {
		return fmt.Errorf("copy %s: %w: %s", from, err, out)
	}
	return nil
}

func emulate(ctx context.Context, h home.Home, from *image.Image, work *home.Work, args []string) error {
	driver, err := qemu.Find(h.VMMs())
	if err != nil {
		return err
	}
	envd, err := guestinit.Binary()
	if err != nil {
		return err
	}
	base := restore.Base{
		Driver: driver, CPUs: 1, Memory: 4 << 30,
		Kernel: from.Kernel(), RootDisk: from.RootDisk(), Initrd: filepath.Join(work.Dir, "initrd"),
	}
	disk := filepath.Join(work.Dir, "disk")
	err = errors.Join(
		from.WriteInitrd(base.Initrd, envd, slices.Concat(image.GuestModules, []string{"kvm_amd", "loop", "tun", "nf_tables", "nft_tproxy"})),
		// It is sparse. A range with checkpoints asks for far more room than it uses.
		image.MakeScratchDisk(ctx, disk, 64<<30, filepath.Join(work.Dir, "seed")),
	)
	if err != nil {
		return err
	}
	namespace, err := network.New()
	if err != nil {
		return err
	}
	defer namespace.Close()
	host, err := base.Boot(ctx, restore.Place{Dir: work.Machine(), Network: namespace, Console: os.Stderr}, disk)
	if err != nil {
		return err
	}
	defer host.Close()
	result, err := host.Envd.Exec(ctx, client.Command{
		// A host has all its cgroups in view.
		Args: append([]string{"sh", "-c", `umount /sys/fs/cgroup && mount -t cgroup2 cgroup2 /sys/fs/cgroup && exec "$@"`, "sh"}, args...),
		User: "root", Dir: folderPath, Env: []string{home.Variable + "=" + homePath},
		Stdout: os.Stdout, Stderr: os.Stderr, Investigator: true,
	})
	if err == nil && result.Exit != 0 {
		err = fmt.Errorf("exit status %d", result.Exit)
	}
	return err
}
