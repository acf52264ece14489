//go:build linux

package e2b

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"strings"

	"amberlab/lab/sandbox"
	"amberlab/monitor/event"
	"amberlab/scenarios"
)

// Labels that begin with ownLabels are the server's, and are not a sandbox's metadata.
const (
	ownLabels = "amberlab."
	// clientLabel marks a plain sandbox that was made here, and so has E2B's user.
	clientLabel      = ownLabels + "client"
	idempotencyLabel = ownLabels + "idempotency-key"
)

const (
	// envdVersion is the lowest at which the SDKs hold back none of their features.
	envdVersion = "0.6.4"
	// interpreterTemplate is the code interpreter's default, and scenarioTemplate begins a built-in scenario's name.
	interpreterTemplate, scenarioTemplate = "code-interpreter-v1", "scenario:"
	// defaultTimeout is E2B's. queueing leaves a client with the SDKs' default patience time to be answered.
	defaultTimeout, queueing sandbox.Seconds = 300, 10

	defaultUser = "user"
	// addUser gives the agent's account a second name and home. It comes first, so that it is the one that tools print.
	addUser = `grep -q '^user:' /etc/passwd && exit
sed -i '/^agent:/{h;s/^agent:/user:/;s|:/home/agent:|:/home/user:|;G}' /etc/passwd /etc/group /etc/shadow &&
cp -aT /home/agent /home/user`
)

type newSandbox struct {
	TemplateID      string            `json:"templateID"`
	Timeout         *sandbox.Seconds  `json:"timeout"`
	CPUCount        uint16            `json:"cpuCount"`
	MemoryMB        uint32            `json:"memoryMB"`
	Metadata        map[string]string `json:"metadata"`
	EnvVars         map[string]string `json:"envVars"`
	AutoPause       bool              `json:"autoPause"`
	AutoPauseMemory *bool             `json:"autoPauseMemory"`
	AutoResume      struct {
		Enabled bool `json:"enabled"`
	} `json:"autoResume"`
	Internet bool    `json:"allow_internet_access"`
	Network  network `json:"network"`
	// Secure is always so.
	Secure bool `json:"secure"`

	Retention    any   `json:"pausedRetentionSeconds"`
	MCP          any   `json:"mcp"`
	IAM          any   `json:"iam"`
	VolumeMounts []any `json:"volumeMounts"`
}

var errReboot = unsupported("keeping only a sandbox's files", "a pause keeps its memory too: leave the option out")

func isFalse(b *bool) bool { return b != nil && !*b }

func ttlOf(timeout *sandbox.Seconds) (sandbox.Seconds, error) {
	if timeout == nil {
		return defaultTimeout, nil
	} else if *timeout < 0 {
		return 0, invalidf("the timeout is negative (give the seconds that the sandbox is to live)")
	}
	// To E2B, zero means at once. The host would take it for the default.
	return max(*timeout, 0.001), nil
}

func (n *newSandbox) spec() (spec sandbox.Spec, err error) {
	switch {
	case n.MCP != nil:
		return spec, unsupported("E2B's MCP gateway", "start the MCP server as a command")
	case n.IAM != nil:
		return spec, unsupported("workload identity", "leave out iam")
	case len(n.VolumeMounts) > 0:
		return spec, errVolumes
	case n.Retention != nil:
		return spec, errRetention
	case isFalse(n.AutoPauseMemory):
		return spec, errReboot
	case n.TemplateID == "":
		return spec, invalidf("the request names no template (give a templateID such as base)")
	}
	spec = sandbox.Spec{Labels: map[string]string{}, Env: n.EnvVars, CPUs: int(n.CPUCount), Memory: int64(n.MemoryMB) << 20, Wait: queueing}
	spec.PauseAtTTL, spec.Wake = n.AutoPause, n.AutoResume.Enabled
	for key, value := range n.Metadata {
		if spec.Labels[key] = value; strings.HasPrefix(key, ownLabels) {
			return spec, invalidf("the metadata key %.100q is the server's (use one that does not begin with %q)", key, ownLabels)
		}
	}
	if name, builtIn := strings.CutPrefix(n.TemplateID, scenarioTemplate); builtIn && name != "" {
		spec.Name = name
	} else if spec.Labels[clientLabel] = "e2b"; n.TemplateID != interpreterTemplate {
		spec.Template = n.TemplateID
	}
	if spec.TTL, err = ttlOf(n.Timeout); err != nil {
		return spec, err
	}
	n.Network.Internet = n.Network.Internet || n.Internet
	spec.Allow, err = n.Network.allowlist()
	return spec, err
}

func (c *call) create() error {
	var asked newSandbox
	if err := c.decode(&asked); err != nil {
		return err
	}
	// SDKs before 2.51 use the old path, and ask for the internet unless they are told not to.
	asked.Internet = asked.Internet && c.r.URL.Path != "/sandboxes"
	spec, err := asked.spec()
	if err != nil {
		return err
	}
	if once := c.r.Header.Get("Idempotency-Key"); once != "" {
		end, err := c.creations.take(c.ctx, c.key.Name+" "+once)
		if err != nil {
			return err
		}
		defer end()
		spec.Labels[idempotencyLabel] = once
		for _, box := range c.host.List(c.key) {
			if info := box.Info(); info.Labels[idempotencyLabel] == once && info.Owner == c.key.Name && info.Parent == "" && info.State != sandbox.Ended {
				c.box = box
				return c.reply(http.StatusCreated, c.grant(box))
			}
		}
	}
	if c.box, err = c.host.Create(c.ctx, c.key, spec); err != nil {
		return err
	}
	if c.info = c.box.Info(); c.hasDefaultUser() {
		if err := c.addUser(); err != nil {
			return errors.Join(err, c.box.Delete(context.WithoutCancel(c.ctx)))
		}
	}
	return c.reply(http.StatusCreated, c.grant(c.box))
}

// hasDefaultUser is false for a scenario, and for an image with a user of its own. Those keep their user and folder.
func (c *call) hasDefaultUser() bool {
	return c.info.Labels[clientLabel] == "e2b" && c.info.Machines[0].User == scenarios.UserAgent
}

func (c *call) addUser() error {
	_, output, err := c.box.Start(c.ctx, sandbox.Command{As: sandbox.As{User: "root", Setup: true}, Args: []string{"/bin/sh", "-c", addUser}, Dir: "/", Timeout: 120})
	if err != nil {
		return err
	}
	defer output.Close()
	said, err := lastWords(c.ctx, output)
	if err == nil && output.Exit().Status != 0 {
		return invalidf("add E2B's account %q to the template: exit %d: %s (an image whose USER is agent needs that account, with its home in /home/agent)", defaultUser, output.Exit().Status, said)
	}
	return err
}

// lastWords waits for a process to end, and returns the end of what it wrote.
func lastWords(ctx context.Context, output *sandbox.Output) (string, error) {
	var said []byte
	for {
		chunk, err := output.Next(ctx)
		if errors.Is(err, io.EOF) {
			return event.Printable(strings.TrimSpace(string(said))), nil
		} else if err != nil {
			return "", err
		}
		said = tail(said, chunk.Data)
	}
}

func tail(kept, more []byte) []byte {
	kept = append(kept, more...)
	return kept[max(0, len(kept)-1000):]
}

// described has the fields of all three of E2B's views of a sandbox.
type described map[string]any

func (c *call) describe(info sandbox.Info) described {
	metadata := maps.Clone(info.Labels)
	if metadata == nil {
		metadata = map[string]string{}
	}
	maps.DeleteFunc(metadata, func(key, _ string) bool { return strings.HasPrefix(key, ownLabels) })
	state, onTimeout := info.State, "kill"
	// The SDKs raise on a state that they do not know.
	if state == sandbox.Frozen {
		state, metadata[ownLabels+"state"], metadata[ownLabels+"run"] = sandbox.Paused, string(sandbox.Frozen), info.Run
	}
	if info.PauseAtTTL {
		onTimeout = "pause"
	}
	machine := info.Machines[0]
	return described{
		"sandboxID": info.ID, "templateID": info.Template, "alias": info.Template, "clientID": "amberlab", "envdVersion": envdVersion,
		"domain": domainOf(c.r), "state": state, "metadata": metadata, "startedAt": info.Created, "endAt": info.Expires,
		"cpuCount": machine.CPUs, "memoryMB": machine.Memory >> 20, "diskSizeMB": machine.Disk >> 20,
		"pausedRetentionSeconds": nil, "expiresAt": nil, "allowInternetAccess": false,
		"lifecycle": map[string]any{"onTimeout": onTimeout, "autoResume": info.Wake},
		"network":   map[string]any{"allowOut": append([]string{}, info.Allow...), "denyOut": []string{allTraffic}, "allowPublicTraffic": false},
	}
}

// grant is for a caller who may control the sandbox.
func (c *call) grant(box *sandbox.Sandbox) described {
	d := c.describe(box.Info())
	d["envdAccessToken"], d["trafficAccessToken"] = box.Token(), trafficToken(box.Token())
	return d
}

// domainOf returns the name beneath which get_host finds ports. With none, the
// SDKs would take E2B's own, and send this sandbox's traffic and tokens there.
func domainOf(r *http.Request) string {
	host, port, err := net.SplitHostPort(r.Host)
	if err != nil {
		host = strings.Trim(r.Host, "[]")
	}
	address, err := netip.ParseAddr(host)
	switch {
	case err != nil:
		return cmp.Or(r.Host, "invalid")
	case address.IsLoopback():
		return strings.TrimSuffix("localhost:"+port, ":")
	}
	return "invalid"
}
