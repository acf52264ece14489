// Package fleet runs a campaign on many hosts, through Temporal.
//
// Temporal decides who makes which run and when it is tried again. Its history
// holds only names, hashes and counts. Scenarios, attempts and evidence go through
// the store, and secrets stay on the workers.
//
// Workers trust whoever can both write to the store and start a workflow, as a
// host trusts whoever gives it a scenario. Running a fleet needs Linux.
package fleet

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"time"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/contrib/envconfig"
	"go.temporal.io/sdk/log"
)

// DefaultLease is how long a worker lets a run go on with no answer from Temporal.
// Temporal waits twice as long before it gives the run to another.
const DefaultLease = 15 * time.Second

// Queue is the task queue of the workers that have a VMM.
func Queue(vmm string) string { return "amberlab-" + vmm }

// WorkflowID is that of the campaign of a name. Temporal lets only one run at a time.
func WorkflowID(name string) string { return "campaign/" + name }

// Dial connects to Temporal. The namespace, TLS and any API key come from Temporal's
// own variables and settings file. The SDK's warnings go to w.
func Dial(ctx context.Context, address string, w io.Writer) (client.Client, error) {
	options, err := envconfig.LoadDefaultClientOptions()
	if err != nil {
		return nil, fmt.Errorf("read Temporal's settings: %w", err)
	}
	options.HostPort = address
	options.Logger = log.NewStructuredLogger(slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: slog.LevelWarn})))
	c, err := client.DialContext(ctx, options)
	if err != nil {
		return nil, fmt.Errorf("connect to Temporal at %s: %w (give its HOST:PORT; `temporal server start-dev` serves localhost:7233)", address, err)
	}
	return c, nil
}
