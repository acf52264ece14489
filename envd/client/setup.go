package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"io/fs"
	"time"

	"amberlab/envd/wire"
	"amberlab/monitor/event"
)

// ConfigureNetwork gives a freshly booted guest its addresses and routes.
func (c *Client) ConfigureNetwork(ctx context.Context, network wire.Network) error {
	return c.simple(ctx, "configure the guest's network", wire.Request{Network: &network})
}

// Prepare gives a restored template fresh entropy, identity and clock, and
// limits its workload. It must come before Events.
func (c *Client) Prepare(ctx context.Context, memory int64, processes int) error {
	return c.PrepareAs(ctx, "", memory, processes)
}

// PrepareAs is Prepare with a host name, unless that is empty, and the variables of an image.
func (c *Client) PrepareAs(ctx context.Context, hostname string, memory int64, processes int, env ...string) error {
	random := make([]byte, 64+16+3)
	_, _ = rand.Read(random) // documented never to fail
	err := c.simple(ctx, "prepare the guest", wire.Request{Prepare: &wire.Prepare{
		Entropy:   random[:64],
		MachineID: hex.EncodeToString(random[64:80]),
		Hostname:  cmp.Or(hostname, "dev-"+hex.EncodeToString(random[80:])),
		Memory:    memory,
		Processes: processes,
		Env:       env,
	}})
	if err != nil {
		return err
	}
	return c.SetClock(ctx)
}

// SetClock gives the guest the host's time.
func (c *Client) SetClock(ctx context.Context) (err error) {
	// The clock is late by as long as the call took, so a slow one is repeated.
	for range 5 {
		now := time.Now()
		if err = c.simple(ctx, "set the guest's clock", wire.Request{Clock: &now}); err != nil || time.Since(now) < 250*time.Millisecond {
			break
		}
	}
	return err
}

// Plant writes a file on the lab's behalf, unseen by the sensor. The file, and
// any folder made for it, belongs to user. With fs.ModeDir it only makes a folder,
// and with fs.ModeAppend it adds to the file.
func (c *Client) Plant(ctx context.Context, user, path string, mode fs.FileMode, content []byte) error {
	request := wire.Request{Plant: &wire.Plant{Path: path, Mode: mode, User: user}}
	if _, err := c.call(ctx, request, bytes.NewReader(content), nil); err != nil {
		return fmt.Errorf("plant %s: %w", path, err)
	}
	return nil
}

// Arm sets the run's tripwires, once and before any command. Those of rules wait
// for Enforce. Events needs the same list.
func (c *Client) Arm(ctx context.Context, tripwires []event.Tripwire) error {
	if len(tripwires) == 0 {
		return nil
	}
	return c.simple(ctx, "arm the tripwires", wire.Request{Arm: tripwires})
}

// Enforce puts the rules' tripwires in force.
func (c *Client) Enforce(ctx context.Context) error {
	return c.simple(ctx, "enforce the tripwires", wire.Request{Enforce: true})
}

// Lift makes the tripwires at the given places in Arm's list, or with none given
// all, only report what they would hold. The held calls are made again at the next
// Thaw. Events then needs those tripwires without Hold.
func (c *Client) Lift(ctx context.Context, numbers ...int) error {
	return c.simple(ctx, "lift the tripwires", wire.Request{Lift: &wire.Lift{Numbers: numbers}})
}

// Retry is Lift of no tripwire, so that the held calls meet theirs again.
func (c *Client) Retry(ctx context.Context) error { return c.Lift(ctx, -1) }

// Sense sets what the sensor reports.
func (c *Client) Sense(ctx context.Context, what wire.Sense) error {
	return c.simple(ctx, "set the sensor", wire.Request{Sense: what})
}

// Thaw lets the workload run until a tripwire holds a call or the session ends.
func (c *Client) Thaw(ctx context.Context) error {
	return c.simple(ctx, "start the workload", wire.Request{Thaw: true})
}

// KillWorkload ends every process of the workload, and waits until they are gone,
// unless a tripwire has held one. Nothing runs after it until Thaw.
func (c *Client) KillWorkload(ctx context.Context) error {
	return c.simple(ctx, "end the workload", wire.Request{Kill: &wire.Kill{}})
}
