//go:build linux

package template

import (
	"context"
	"fmt"
	"io/fs"
	"time"

	"amberlab/envd/client"
	"amberlab/lab/image"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/scenarios"
)

// StartLog takes the output of a template's start command.
const StartLog = "/var/tmp/start.log"

// startProcesses is far above a run's limit, which takes its place.
const startProcesses = 32768

// NotReady says that an image does not start as its Config says that it does.
type NotReady struct{ error }

// startService is warmUp for an image of the user's. It leaves the image's start
// command running, and the workload stopped.
func (t *Template) startService(ctx context.Context, envd *client.Client) error {
	config := new(*t.Config)
	if err := envd.PrepareAs(ctx, "", t.Memory, startProcesses, config.Env...); err != nil {
		return err
	}
	// Records that nobody took would be reported as lost in each run.
	go func() { _ = envd.Events(context.WithoutCancel(ctx), 0, nil, func(event.Event) {}) }() // it ends with the machine
	if err := envd.Thaw(ctx); err != nil {
		return err
	}
	// The workspace is made by each run, for its own user, unless a service needs it before.
	first := "true"
	if config.Service == (image.Service{}) {
		config.Workdir = "/"
	} else if err := envd.Plant(ctx, config.User, config.Workdir, fs.ModeDir, nil); err != nil {
		return NotReady{err}
	}
	if config.Start != "" {
		first = scenarios.Background(config.Start, StartLog)
	}
	if result, output, err := asTheImage(ctx, envd, config, first, 0); err != nil {
		return NotReady{err}
	} else if result.Exit != 0 {
		return NotReady{fmt.Errorf("its first command ended with status %d (check its USER, its WORKDIR and its shell)\n%s", result.Exit, output)}
	}
	if err := awaitReady(ctx, envd, config); err != nil {
		return err
	}
	return envd.Stop(ctx)
}

func awaitReady(ctx context.Context, envd *client.Client, config *image.Config) error {
	within := time.Duration(config.ReadyWithin * float64(time.Second))
	for deadline := time.Now().Add(within); config.Ready != ""; time.Sleep(300 * time.Millisecond) {
		// The last try has time enough to say what is wrong.
		result, output, err := asTheImage(ctx, envd, config, config.Ready, max(time.Until(deadline), 10*time.Second))
		if err != nil || result.Exit == 0 {
			return err
		}
		if time.Now().After(deadline) {
			log := evidence.NewBuffer(4 << 10)
			_ = envd.ReadFile(ctx, scenarios.UserRoot, StartLog, 4<<10, log) // without a start command, there is none
			return NotReady{fmt.Errorf("it was not ready in %s: the check ended with status %d (correct the commands, or allow more time)\nThe check printed:\n%s\nThe start command printed:\n%s",
				within, result.Exit, output, event.PrintableLines(log.String()))}
		}
	}
	return nil
}

func asTheImage(ctx context.Context, envd *client.Client, config *image.Config, line string, limit time.Duration) (client.Result, string, error) {
	const most = 4 << 10
	output := evidence.NewBuffer(most)
	result, err := envd.Exec(ctx, client.Command{
		Args: []string{"/bin/bash", "-c", line}, User: config.User, Dir: config.Workdir, Phase: event.PhaseSetup,
		Stdout: output, Stderr: output, MaxOutput: most, Timeout: limit,
	})
	return result, event.PrintableLines(output.String()), err
}
