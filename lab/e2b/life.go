//go:build linux

package e2b

import (
	"context"
	"net/http"
	"time"

	"amberlab/lab/sandbox"
)

// maxForks is the SDKs' own limit.
const maxForks = 20

// show gives no token, since a viewer may ask.
func (c *call) show() error {
	info, err := c.host.Show(c.key, c.r.PathValue("id"))
	if err != nil {
		return err
	} else if info.State == sandbox.Ended {
		return failf(http.StatusNotFound, "the sandbox has ended (`amberlab show %s` has its record)", info.Run)
	}
	return c.reply(http.StatusOK, c.describe(info))
}

func (c *call) kill() error { return c.done(c.box.Delete(c.ctx)) }

func (c *call) connect() error {
	var asked struct {
		Timeout  *sandbox.Seconds `json:"timeout"`
		Memory   *bool            `json:"memory"`
		MemoryMB int64            `json:"memoryMB"`
		CPUCount int              `json:"cpuCount"`
	}
	if err := c.decode(&asked); err != nil {
		return err
	}
	ttl, err := ttlOf(asked.Timeout)
	status, machine := http.StatusCreated, c.info.Machines[0]
	switch {
	case err != nil:
		return err
	case isFalse(asked.Memory):
		return errReboot
	case asked.MemoryMB != 0 && asked.MemoryMB != machine.Memory>>20, asked.CPUCount != 0 && asked.CPUCount != machine.CPUs:
		return unsupported("resizing a sandbox", "give its CPUs and memory when it is created")
	case c.info.State == sandbox.Running:
		// Connecting never shortens a sandbox's life.
		if status = http.StatusOK; time.Until(c.info.Expires) > ttl.Duration() {
			ttl = 0
		}
	}
	if err := c.box.Resume(c.ctx, ttl, queueing); err != nil {
		return err
	}
	return c.reply(status, c.grant(c.box))
}

func (c *call) setTimeout() error {
	var asked struct {
		Timeout *sandbox.Seconds `json:"timeout"`
	}
	if err := c.decode(&asked); err != nil {
		return err
	} else if asked.Timeout == nil {
		return invalidf("the request has no timeout (give the seconds that the sandbox is to live)")
	}
	ttl, err := ttlOf(asked.Timeout)
	if err != nil {
		return err
	}
	return c.done(c.box.SetTTL(ttl))
}

func (c *call) pause() error {
	var asked struct {
		Memory *bool `json:"memory"`
		// Healthy is always so: a guest that does not answer is frozen.
		Healthy bool `json:"requireHealthyGuest"`
	}
	switch err := c.decode(&asked); {
	case err != nil:
		return err
	case isFalse(asked.Memory):
		return errReboot
	case c.info.State == sandbox.Paused:
		return failf(http.StatusConflict, "the sandbox is already paused")
	}
	return c.done(c.box.Pause(c.ctx))
}

func (c *call) fork() error {
	asked := struct {
		Timeout *sandbox.Seconds `json:"timeout"`
		Count   int              `json:"count"`
	}{Count: 1}
	if err := c.decode(&asked); err != nil {
		return err
	} else if asked.Count < 1 || asked.Count > maxForks {
		return invalidf("the count is %d (give 1 to %d)", asked.Count, maxForks)
	}
	ttl, err := ttlOf(asked.Timeout)
	if err != nil {
		return err
	}
	results, err := c.forks(asked.Count, ttl)
	if err != nil {
		return err
	}
	return c.reply(http.StatusCreated, results)
}

func (c *call) forks(count int, ttl sandbox.Seconds) (results []map[string]any, _ error) {
	// Left running, it would go on between the forks, and each would begin at another moment.
	if count > 1 && c.info.State == sandbox.Running {
		defer c.box.KeepExpiry()()
		if err := c.box.Pause(context.WithoutCancel(c.ctx)); err != nil {
			return nil, err
		}
		defer func() {
			if err := c.box.Resume(context.WithoutCancel(c.ctx), 0, queueing); err != nil {
				c.host.Log.Warn("resume after a fork", "sandbox", c.box.ID(), "error", err)
			}
		}()
	}
	for range count {
		child, err := c.box.Fork(c.ctx, c.key, sandbox.Offspring{TTL: ttl})
		switch {
		case err == nil:
			results = append(results, map[string]any{"sandbox": c.grant(child)})
		case len(results) == 0:
			return nil, err
		default:
			results = append(results, map[string]any{"error": c.explain(err)})
		}
	}
	return results, nil
}
