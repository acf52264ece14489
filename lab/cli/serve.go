//go:build linux

package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"amberlab/dashboards/console"
	"amberlab/lab/admission"
	"amberlab/lab/api"
	"amberlab/lab/e2b"
	"amberlab/lab/image"
	"amberlab/lab/keys"
	"amberlab/lab/sandbox"
	"amberlab/monitor/index"
)

const defaultAddress = "127.0.0.1:7420"

type serveFlags struct {
	listen, certificate, key, policy string
	alerts, memory                   string
	plain                            bool
	runs, copies, sandboxes, builds  int
	warm                             map[string]int
}

func (a *app) serveCommand() *cobra.Command {
	var f serveFlags
	c := &cobra.Command{
		Use:   "serve",
		Short: "Serve the HTTP API and the console",
		Long: "Serve the HTTP API and the console. Every request needs a key from `amberlab keys create`.\n" +
			"Ctrl-C or SIGTERM stops and seals the runs that the server started, and then ends it.",
		Example: "  amberlab serve\n  amberlab serve --listen :7420 --tls-cert lab.crt --tls-key lab.key",
		Args:    cobra.NoArgs,
		RunE:    func(c *cobra.Command, _ []string) error { return a.serve(c.Context(), &f) },
	}
	f.addTo(c)
	return c
}

func (f *serveFlags) addTo(c *cobra.Command) {
	flags := c.Flags()
	flags.StringVar(&f.listen, "listen", defaultAddress, "listen at this `ADDRESS`")
	flags.StringVar(&f.certificate, "tls-cert", "", "serve TLS, with the PEM certificates in this `FILE`")
	flags.StringVar(&f.key, "tls-key", "", "the `FILE` with that certificate's private key")
	flags.BoolVar(&f.plain, "plain-http", false, "serve beyond loopback without TLS, as behind a proxy that has it")
	flags.StringVar(&f.policy, "policy", "", "the `FILE` that says what scenarios may ask for (default: policy.yaml in the home, if it is there)")
	addAlertsFlag(c, &f.alerts)
	flags.IntVar(&f.runs, "max-runs", api.DefaultRuns, "refuse to have more than this `NUMBER` of runs at once")
	flags.IntVar(&f.builds, "max-builds", api.DefaultBuilds, "the `NUMBER` of templates that the server may be building at once")
	flags.IntVar(&f.copies, "max-copies", api.DefaultCopies, "the same `NUMBER` for the machines of terminals and examinations")
	flags.IntVar(&f.sandboxes, "max-sandboxes", sandbox.DefaultMost, "the same `NUMBER` for sandboxes that are running")
	flags.StringVar(&f.memory, "sandbox-memory", "", "the `SIZE`, such as 64GiB, that the running sandboxes' memory limits may add up to (default: this host's memory)")
	flags.StringToIntVar(&f.warm, "warm", nil, "keep machines ready for sandboxes, as `TEMPLATE=NUMBER`; may be repeated")
}

// listen readies the home and takes the address, once all the flags are known to be good.
func (a *app) listen(ctx context.Context, f *serveFlags, purpose string) (o api.Options, _ net.Listener, err error) {
	if o, err = a.serverOptions(f); err != nil {
		return o, nil, err
	}
	address, err := net.ResolveTCPAddr("tcp", f.listen)
	if err != nil {
		return o, nil, badInputf("--listen: %w (give an address such as %s)", err, defaultAddress)
	} else if !address.IP.IsLoopback() && o.TLS == nil && !f.plain {
		return o, nil, badInputf("keys sent to %q would cross the network in the clear (add --tls-cert and --tls-key, or --plain-http behind a proxy)", f.listen)
	}
	if err := a.prepare(ctx, purpose); err != nil {
		return o, nil, err
	}
	listener, err := net.ListenTCP("tcp", address)
	if err != nil {
		return o, nil, fmt.Errorf("%w (choose another address with --listen)", err)
	}
	surviveClosedPipes()
	return o, listener, nil
}

func urlOf(o api.Options, address string) string {
	if o.TLS != nil {
		return "https://" + address
	}
	return "http://" + address
}

func (a *app) serve(ctx context.Context, f *serveFlags) error {
	o, listener, err := a.listen(ctx, f, "serving the lab")
	if err != nil {
		return err
	}
	stopWatching, err := a.watch(&o, f.alerts)
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	fmt.Fprintf(a.stderr, "Listening at %s\n", urlOf(o, listener.Addr().String()))
	if all, _ := keys.Of(a.home).List(); !slices.ContainsFunc(all, func(k keys.Key) bool { return k.Usable() == nil }) {
		fmt.Fprintf(a.stderr, "No key is usable yet. Next: %s keys create --role operator\n", self())
	}
	go index.Keep(ctx, o.Index)
	return errors.Join(api.Serve(ctx, listener, o), stopWatching())
}

func (a *app) serverOptions(f *serveFlags) (o api.Options, err error) {
	o = api.Options{Home: a.home, Runs: f.runs, Copies: f.copies, Builds: f.builds, Sandboxes: f.sandboxes, Console: console.Handler(), Front: e2b.Front, Log: slog.New(slog.NewTextHandler(a.stderr, nil))}
	if f.runs < 1 || f.copies < 1 {
		return o, badInputf("--max-runs and --max-copies leave no room for a machine (give each 1 or more)")
	}
	if f.builds < 1 {
		return o, badInputf("--max-builds leaves no room for one (give 1 or more)")
	}
	if f.sandboxes < 1 {
		return o, badInputf("--max-sandboxes leaves no room for one (give 1 or more)")
	}
	if f.memory != "" {
		size, err := humanize.ParseBytes(f.memory)
		if o.SandboxMemory = int64(size); err != nil || o.SandboxMemory < 1 {
			return o, badInputf("--sandbox-memory %q is no size (give one such as 64GiB)", f.memory)
		}
	}
	o.Warm = f.warm
	for name, count := range f.warm {
		if count < 0 || count > f.sandboxes {
			return o, badInputf("--warm asks for %d machines of %.80q (give from 0 to --max-sandboxes, which is %d)", count, name, f.sandboxes)
		} else if _, err := image.FindNamed(a.home, name); err != nil {
			return o, badInputf("--warm %.80q: %w (name a template that `amberlab template list` shows)", name, err)
		}
	}
	path := cmp.Or(f.policy, filepath.Join(string(a.home), "policy.yaml"))
	if _, absent := os.Lstat(path); f.policy != "" || !errors.Is(absent, fs.ErrNotExist) {
		if o.Policy, err = admission.Load(path); err != nil {
			return o, badInput{err}
		}
	}
	if f.certificate != "" || f.key != "" {
		if o.TLS, err = api.LoadTLS(f.certificate, f.key); err != nil {
			return o, badInputf("load the certificate: %w (give PEM files as --tls-cert and --tls-key)", err)
		}
	}
	o.Index, err = a.index()
	return o, err
}
