//go:build linux

package builder

import (
	"slices"
	"strings"
	"unicode"

	"amberlab/scenarios"
)

const maxPackages = 1024

// Packages are installed in this order, each kind in one step, as root.
type Packages struct {
	Apt []string `json:"apt,omitempty"`
	Pip []string `json:"pip,omitempty"`
	Npm []string `json:"npm,omitempty"`
}

func (p Packages) empty() bool { return len(p.Apt)+len(p.Pip)+len(p.Npm) == 0 }

func (p Packages) check() error {
	all := slices.Concat(p.Apt, p.Pip, p.Npm)
	if len(all) > maxPackages {
		return mistakef("there are more packages than the limit of %d (use a Dockerfile)", maxPackages)
	}
	for _, name := range all {
		if strings.TrimSpace(name) == "" || name[0] == '-' || len(name) > 512 || strings.ContainsFunc(name, unicode.IsControl) {
			return mistakef("%.100q is not a package (give a name with any version, and use a Dockerfile for options)", name)
		}
	}
	return nil
}

func (b *build) install(s *stage, p Packages) error {
	for _, kind := range []struct {
		tool, script string
		names        []string
	}{
		{"apt", `export DEBIAN_FRONTEND=noninteractive; apt-get -q update && apt-get -qy --no-install-recommends install "$@" && apt-get clean && rm -rf /var/lib/apt/lists/*`, p.Apt},
		{"pip", `PIP_BREAK_SYSTEM_PACKAGES=1 PIP_ROOT_USER_ACTION=ignore python3 -m pip install --no-cache-dir --disable-pip-version-check "$@"`, p.Pip},
		{"npm", `command -v npm >/dev/null || { echo "the image has no npm (add it to the apt packages)" >&2; exit 127; }; npm install --global --cache /dev/shm/npm "$@"`, p.Npm},
	} {
		if len(kind.names) == 0 {
			continue
		}
		b.logf("Install with %s: %s", kind.tool, strings.Join(kind.names, " "))
		if err := b.run(s, step{Args: append([]string{"/bin/sh", "-c", kind.script, "sh"}, kind.names...), User: scenarios.UserRoot}); err != nil {
			return explain("install with "+kind.tool, err)
		}
	}
	return nil
}
