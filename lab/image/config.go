package image

import (
	"cmp"
	"slices"
	"strings"

	"amberlab/scenarios"
)

// Config is what an image says besides its files.
type Config struct {
	User    string `json:"user"`
	Home    string `json:"home"`
	Workdir string `json:"workdir"`
	// Env holds KEY=value.
	Env []string `json:"env"`
	// The lab runs none of these four. They are for a client that starts the image's service itself.
	Entrypoint  []string     `json:"entrypoint,omitempty"`
	Cmd         []string     `json:"cmd,omitempty"`
	Ports       []string     `json:"ports,omitempty"`
	Healthcheck *Healthcheck `json:"healthcheck,omitempty"`
	// Shell is what runs a later Dockerfile's commands, if not /bin/sh -c.
	Shell []string `json:"shell,omitempty"`
	// Debian is the name of its release, if it is Debian.
	Debian string `json:"debian,omitempty"`
	Service
}

// Healthcheck is Docker's, with its times in seconds.
type Healthcheck struct {
	Test        []string `json:"test"`
	Interval    float64  `json:"interval"`
	Timeout     float64  `json:"timeout"`
	StartPeriod float64  `json:"start_period"`
	Retries     int      `json:"retries"`
}

// Service is what is done to a template's machine before it is saved.
type Service struct {
	// Start is a shell command that is left running, and Ready one that must then succeed.
	Start string `json:"start,omitempty"`
	Ready string `json:"ready,omitempty"`
	// ReadyWithin is in seconds.
	ReadyWithin float64 `json:"ready_within,omitempty"`
}

// builtinConfig describes base and toolbox.
var builtinConfig = Config{User: scenarios.UserAgent, Home: "/home/agent", Workdir: scenarios.Workspace, Env: []string{}}

// ForScenario returns nil for a nil Config, which is that of a built-in image.
func (c *Config) ForScenario() *scenarios.Image {
	if c == nil {
		return nil
	}
	return &scenarios.Image{User: cmp.Or(c.User, scenarios.UserRoot), Home: cmp.Or(c.Home, "/"), Workdir: cmp.Or(c.Workdir, "/"), Env: c.Env, Debian: c.Debian}
}

// SetVariable returns a list of KEY=value in which variable has taken the place of any of its name.
func SetVariable(env []string, variable string) []string {
	name, _, _ := strings.Cut(variable, "=")
	return append(slices.DeleteFunc(slices.Clone(env), func(old string) bool { return strings.HasPrefix(old, name+"=") }), variable)
}
