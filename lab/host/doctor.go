package host

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"amberlab/lab/drivers"
	"amberlab/lab/home"
	"amberlab/lab/image"
	"amberlab/lab/template"
	"amberlab/monitor/chdb"
	"amberlab/monitor/index"
	"amberlab/monitor/vmmwatch"
	"amberlab/scenarios"
	"amberlab/vmm/jail"
	"amberlab/vmm/network"
)

// Status is how a check came out.
type Status string

// The statuses. A host with warnings can run scenarios, and one with a failure cannot.
const (
	OK      Status = "ok"
	Warning Status = "warning"
	Failure Status = "failure"
)

// Finding is the result of one check.
type Finding struct {
	Check  string `json:"check"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	Remedy string `json:"remedy,omitempty"`
}

// check returns what it found, or an error that ends with its remedy in parentheses.
type check struct {
	name    string
	ifWrong Status
	run     func() (string, error)
}

func (c check) finding() Finding {
	detail, err := c.run()
	if err == nil {
		return Finding{Check: c.name, Status: OK, Detail: detail}
	}
	f := Finding{Check: c.name, Status: c.ifWrong, Detail: err.Error()}
	if at := strings.LastIndex(f.Detail, " ("); at >= 0 && strings.HasSuffix(f.Detail, ")") {
		f.Detail, f.Remedy = f.Detail[:at], f.Detail[at+2:len(f.Detail)-1]
	}
	return f
}

func runChecks(checks []check) []Finding {
	var findings []Finding
	for _, c := range checks {
		findings = append(findings, c.finding())
	}
	return findings
}

// Doctor examines this host. What it makes to try things out, it removes.
func Doctor(h home.Home) []Finding {
	root, kvm := os.DirFS("/"), drivers.KVM()
	return slices.Concat(
		runChecks([]check{
			{"root", Failure, func() (string, error) { return "running as root", NeedRoot("the lab") }},
			{"kernel", Failure, func() (string, error) { return checkKernel(root) }},
		}),
		examineVMMs(h, kvm),
		runChecks([]check{
			{"network", Failure, checkNetwork},
			{"cgroups", Failure, checkCgroups},
			{"vmm-watch", Warning, checkWatch},
			{"disk", Failure, func() (string, error) { return checkDisk(h) }},
			{"template", Failure, func() (string, error) { return checkTemplate(h) }},
			{"clickhouse", Warning, func() (string, error) { return checkClickHouse(h) }},
		}),
		examineHardening(root, trustedPaths(h), kvm == nil),
	)
}

// checkClickHouse does not reach for a server, which `amberlab clickhouse status` does.
func checkClickHouse(h home.Home) (string, error) {
	settings, err := index.LoadSettings(h.ClickHouse())
	if dsn := settings.WithEnvironment().DSN; dsn != "" && err == nil {
		return "set to " + dsn.String(), dsn.Check()
	}
	return "embedded engine " + chdb.Version, h.Explain(cmp.Or(err, chdb.Require(h.Engine())))
}

// checkKernel wants the first Linux with close_range, which the jailer calls, and
// with a count of seccomp filters in /proc, which every jail reads back.
func checkKernel(root fs.FS) (string, error) {
	release, err := readSetting(root, "proc/sys/kernel/osrelease")
	if err != nil {
		return "", fmt.Errorf("%w (mount /proc)", err)
	}
	version := make([]int, 2)
	if _, err := fmt.Sscanf(release, "%d.%d", &version[0], &version[1]); err != nil || slices.Compare(version, []int{5, 9}) < 0 {
		return "", fmt.Errorf("a jail needs Linux 5.9 or later, and this is %s (upgrade the host's kernel)", release)
	}
	return "Linux " + release, nil
}

func checkNetwork() (string, error) {
	namespace, err := network.New()
	if err != nil {
		return "", err
	}
	if err := namespace.Steer(true); err != nil {
		return fmt.Sprintf("only the network mode none works: %v", err), namespace.Close()
	}
	return "namespaces, tap and nftables work", namespace.Close()
}

func checkWatch() (string, error) {
	if err := vmmwatch.Check(); err != nil {
		return "", fmt.Errorf("vmm-anomaly cannot fire, and high-risk scenarios are refused: %w", err)
	}
	return "eBPF can watch each VMM", nil
}

func checkCgroups() (string, error) {
	parents, err := jail.FindCgroups()
	if err != nil {
		return "", err
	}
	var found []string
	for _, parent := range parents {
		version := "v1"
		if parent.Unified {
			version = "v2"
		}
		found = append(found, strings.Join(parent.Controllers, ", ")+" on "+version)
	}
	if os.Geteuid() != 0 {
		return strings.Join(found, ", ") + "; only root can try them", nil
	}
	return strings.Join(found, ", ") + "; a jail can be made", tryJail()
}

// tryJail makes an empty jail, since controllers that are mounted may still be
// read-only or not handed down.
func tryJail() error {
	dir, err := os.MkdirTemp("", "amberlab-doctor-")
	if err != nil {
		return fmt.Errorf("%w (set TMPDIR to a folder that can be written)", err)
	}
	defer os.RemoveAll(dir)
	limits := scenarios.DefaultLimits()
	cell, err := jail.New(jail.Config{Dir: filepath.Join(dir, "jail"), Root: "root", Limits: jail.LimitsFor(limits.CPUs, limits.Memory)})
	if err != nil {
		return err
	}
	return cell.Close()
}

func checkDisk(h home.Home) (string, error) {
	free, err := h.Free()
	if err != nil {
		return "", h.Explain(err)
	}
	return fmt.Sprintf("%s free in %s", humanize.IBytes(uint64(free)), h), h.Need(template.ShapeFor(scenarios.DefaultLimits()).Space(), "a run with the default limits")
}

func checkTemplate(h home.Home) (string, error) {
	built, err := image.Find(h)
	if errors.Is(err, image.ErrNotBuilt) {
		return "", fmt.Errorf("%s is not built (run `amberlab setup`)", image.Base)
	} else if err != nil {
		return "", h.Explain(err)
	}
	return image.Base + ", with kernel " + built.KernelRelease, nil
}
