package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"time"
)

const (
	maxTarball = 64 << 20
	patience   = 5 * time.Minute
)

var errNoSource = errors.New("this host has no npm (install it, or name a registry in $NPM_CONFIG_REGISTRY)")

// source gets a package's tarball, which is not yet to be trusted.
type source func(context.Context, locked) ([]byte, error)

// hostSource prefers npm, which knows the host's proxies and credentials.
func hostSource() source {
	if _, err := exec.LookPath("npm"); err == nil {
		return npmPack
	}
	if base := configuredRegistry(); base != "" {
		return registry(base)
	}
	return func(context.Context, locked) ([]byte, error) { return nil, errNoSource }
}

func npmPack(ctx context.Context, p locked) ([]byte, error) {
	dir, err := os.MkdirTemp("", "amberlab-npm-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	npm := exec.CommandContext(ctx, "npm", "pack", p.spec(), "--ignore-scripts", "--no-update-notifier", "--loglevel=error")
	npm.Dir = dir
	if output, err := npm.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("npm pack: %w (check the network and `npm config get registry`)\n%s", err, bytes.TrimSpace(output))
	}
	made, _ := filepath.Glob(filepath.Join(dir, "*.tgz"))
	if len(made) != 1 {
		return nil, errors.New("npm pack made no tarball (check `npm config list`)")
	}
	return os.ReadFile(made[0])
}

// configuredRegistry reads the one setting of npm's that a host without npm needs.
func configuredRegistry() string {
	home, _ := os.UserHomeDir()
	settings, _ := os.ReadFile(filepath.Join(home, ".npmrc")) // mostly there is none
	fromFile := ""
	for line := range strings.Lines(string(settings)) {
		if key, value, _ := strings.Cut(line, "="); strings.TrimSpace(key) == "registry" {
			fromFile = strings.Trim(value, " \t\r\n\"'")
		}
	}
	return cmp.Or(os.Getenv("npm_config_registry"), os.Getenv("NPM_CONFIG_REGISTRY"), fromFile)
}

func registry(base string) source {
	return func(ctx context.Context, p locked) ([]byte, error) {
		const remedy = "check the network, or name a mirror in $NPM_CONFIG_REGISTRY"
		url := fmt.Sprintf("%s/%s/-/%s-%s.tgz", strings.TrimRight(base, "/"), p.name(), path.Base(p.name()), p.Version)
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		if err != nil {
			return nil, err
		}
		response, err := (&http.Client{Timeout: patience}).Do(request)
		if err != nil {
			return nil, fmt.Errorf("%w (%s)", err, remedy)
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return nil, fmt.Errorf("%s answered %s (%s)", request.URL.Host, response.Status, remedy)
		}
		return io.ReadAll(io.LimitReader(response.Body, maxTarball))
	}
}
