package scenarios

import (
	"fmt"
	"math"
	"slices"
)

// Workspace is where commands start, unless the machine's image says otherwise.
const Workspace = "/workspace"

// Image is what a template of the user's own says of the commands that run in it.
type Image struct {
	// User is a name or a number, perhaps with a colon and a group. Home is that user's.
	User, Home, Workdir string
	// Env holds KEY=value.
	Env []string
	// Debian is the name of its release, or empty.
	Debian string
}

// IsTemplateName reports whether a scenario could name a template so.
func IsTemplateName(name string) bool { return templateName.MatchString(name) }

// Dir is where the machine's commands start.
func (m Machine) Dir() string {
	if m.Image == nil {
		return Workspace
	}
	return m.Image.Workdir
}

// Env is what the machine's image adds to the variables of every command.
func (m Machine) Env() []string {
	if m.Image == nil {
		return nil
	}
	return m.Image.Env
}

// Home is the folder of the machine's user.
func (m Machine) Home() string {
	switch {
	case m.Image != nil && m.User == m.Image.User:
		return m.Image.Home
	case m.User == UserRoot:
		return "/root"
	}
	return "/home/" + m.User
}

// On returns a copy whose machines have these images, in the order of AllMachines.
// A machine with none, or past the last, stays as it is. Where the file names no
// user, the image's takes the place of the default.
func (s *Scenario) On(images ...*Image) *Scenario {
	on := *s
	on.Machines = slices.Clone(s.Machines)
	for i, image := range images {
		if image == nil {
			continue
		}
		m, node, user := &on.own, s.root, &on.User
		if i == 0 {
			on.Network.Phases = withSuite(s.Network.Phases, image.Debian)
		} else {
			m = &on.Machines[i-1]
			node, user = m.node, &m.User
		}
		if m.Image = image; node.Get("user") != nil {
			continue
		}
		*user = image.User
		if score := on.Score; score != nil && s.root.Get("score").Get("user") == nil && (score.Machine == m.Name || score.Machine == "" && i == 0) {
			on.Score = new(*score)
			on.Score.User = image.User
		}
	}
	return &on
}

// withSuite has the apt preset serve a release. Phases that shared a policy still do.
func withSuite(phases map[string]*Policy, suite string) map[string]*Policy {
	copies, changed := map[*Policy]*Policy{}, map[string]*Policy{}
	for name, p := range phases {
		if copies[p] == nil {
			copies[p] = new(*p)
			copies[p].Allow = slices.Clone(p.Allow)
			for i := range p.Allow {
				copies[p].Allow[i].Suite = suite
			}
		}
		changed[name] = copies[p]
	}
	return changed
}

// Background returns a line for any shell that leaves a command running, with its output in a log.
func Background(command, log string) string {
	return fmt.Sprintf("(eval %s) >%s 2>&1 </dev/null &", shellQuote(command), log)
}

// portableSteps are a service's on an image that may have no bash, timeout or tail.
// Without those, it can count only the time between its tries.
func (m Machine) portableSteps(log string) (start, ready string) {
	return Background(m.Start, log), fmt.Sprintf(
		"tries=0; until (eval %s) >/dev/null 2>&1; do [ $((tries += 1)) -le %.0f ] || { echo '%s was not ready in %s' >&2; [ ! -e %s ] || tail %[5]s >&2; exit 1; }; sleep 1; done",
		shellQuote(m.Ready), math.Ceil(m.ReadyWithin.Seconds()), m.Name, m.ReadyWithin, log)
}
