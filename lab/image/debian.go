//go:build linux

package image

import (
	"bytes"
	"context"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"amberlab/monitor/event"
)

// SourcesVariable names a sources.list file to take the guest's packages from.
const SourcesVariable = "AMBERLAB_DEBIAN_SOURCES"

// Suite is the guest's release of Debian.
const Suite = "bookworm"

const (
	// kernelPackage is where customize leaves the kernel, in the tree.
	kernelPackage = "kernel.deb"

	// customize runs inside the new tree. Exact kernel versions leave the
	// archive, so it looks for the newest. It then removes what tells of the host.
	// The marker that stops pip is diverted, so that no upgrade brings it back.
	customize = `set -e
useradd --create-home --shell /bin/bash --uid 1000 agent
for marker in /usr/lib/python3*/EXTERNALLY-MANAGED; do dpkg-divert --local --rename --add "$marker"; done
cd /tmp
kernel=$(apt-cache search --names-only '^linux-image-6\.12\.[0-9]+.*-cloud-amd64-unsigned$' | cut -d' ' -f1 | sort -V | tail -n 1)
[ -n "$kernel" ] || { echo "the package sources have no 6.12 cloud kernel: they must include the security suite" >&2; exit 1; }
apt-get download "$kernel"
mv linux-image-*.deb /` + kernelPackage + `
find /etc/apt -type f -name '*.list' -exec sed -i -E 's#://[^/@ ]*@#://#' {} +
: >/etc/resolv.conf
: >/etc/hostname
rm -rf /etc/apt/apt.conf.d/99mmdebstrap /var/log/apt/* /var/log/dpkg.log /var/log/alternatives.log
`
)

// bootstrap installs Debian into the new folder tree, with packages and
// without what they only recommend.
func bootstrap(ctx context.Context, tree, packages string) error {
	args := []string{
		"--mode=root", "--variant=apt", "--architectures=amd64", "--include=" + packages,
		"--aptopt=Acquire::Retries \"3\"",
		`--customize-hook=chroot "$1" /bin/sh -c "$CUSTOMIZE"`,
		Suite, tree,
	}
	command := exec.CommandContext(ctx, "mmdebstrap", append(args, sources(ctx)...)...)
	command.Env = append(os.Environ(), "CUSTOMIZE="+customize, "TMPDIR=/tmp")
	// It mounts /proc and /dev in the tree. In a mount namespace of its own,
	// no crash can leave them where removing the tree would reach them.
	command.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	if err := run(command); err != nil && strings.Contains(err.Error(), "NO_PUBKEY") {
		return fmt.Errorf("%w\n(this host's debian-archive-keyring lacks the keys of %s: install version 2023.3 or later of that package)", err, Suite)
	} else if err != nil {
		return fmt.Errorf("%w\n(check that this host reaches a Debian mirror, or set %s to a sources.list for %s and %[3]s-security)", err, SourcesVariable, Suite)
	}
	return nil
}

// MirrorQuery are the arguments that make apt-get list its mirrors of Debian.
var MirrorQuery = []string{"indextargets", "--format", "$(LABEL) $(REPO_URI)", "Origin: Debian"}

// ParseMirrors returns the HTTP and HTTPS addresses in the answer to MirrorQuery, by label.
func ParseMirrors(answer string) map[string]string {
	mirrors := map[string]string{}
	for line := range strings.Lines(answer) {
		label, address, _ := strings.Cut(strings.TrimSpace(line), " ")
		if u, err := url.Parse(address); err == nil && (u.Scheme == "http" || u.Scheme == "https") {
			mirrors[label] = address
		}
	}
	return mirrors
}

// sources returns the mirrors that this host's apt uses for Debian. With none,
// mmdebstrap uses its own defaults.
func sources(ctx context.Context) []string {
	if file := os.Getenv(SourcesVariable); file != "" {
		return []string{file}
	}
	out, _ := exec.CommandContext(ctx, "apt-get", MirrorQuery...).Output()
	mirrors := ParseMirrors(string(out))
	if mirrors["Debian"] == "" || mirrors["Debian-Security"] == "" {
		return nil
	}
	return []string{
		fmt.Sprintf("deb %s %s main", mirrors["Debian"], Suite),
		fmt.Sprintf("deb %s %s-security main", mirrors["Debian-Security"], Suite),
	}
}

// run runs a build tool, and on failure quotes the end of what it printed.
// Cancelling ends the tool's whole process group.
func run(command *exec.Cmd) error {
	if command.SysProcAttr == nil {
		command.SysProcAttr = &syscall.SysProcAttr{}
	}
	command.SysProcAttr.Setpgid = true
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
	command.WaitDelay = 5 * time.Second
	out, err := command.CombinedOutput()
	if err == nil {
		return nil
	}
	if command.Err != nil {
		return fmt.Errorf("%w (run `amberlab setup`)", err)
	}
	lines := bytes.Split(bytes.TrimSpace(out), []byte("\n"))
	last := bytes.Join(lines[max(0, len(lines)-12):], []byte("\n"))
	return fmt.Errorf("%s: %w\n%s", command.Args[0], err, event.PrintableLines(string(last)))
}
