package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"amberlab/lab/api"
	"amberlab/lab/exercise"
	"amberlab/lab/exercise/debrief"
	"amberlab/lab/inquiry"
	"amberlab/lab/remote"
	"amberlab/lab/run"
	"amberlab/monitor/index"
)

type exerciseFlags struct {
	serveFlags
	vmm, keys, output string
}

// addConduct makes c the command that runs an exercise.
func (a *app) addConduct(c *cobra.Command) {
	var f exerciseFlags
	f.addTo(c)
	addVMMFlag(c, &f.vmm)
	c.Flags().StringVar(&f.keys, "keys", "", "write the keys to this new `FILE`, which only you can read, in place of standard output")
	c.Flags().StringVarP(&f.output, "output", "o", "", "write the debrief's HTML page to this `FILE` too")
	c.RunE = func(c *cobra.Command, args []string) error {
		file, err := exercise.Load(args[0])
		if err != nil {
			return badInput{err}
		}
		err = mayReplace(f.output, debrief.Start)
		for _, t := range file.Teams {
			err = cmp.Or(err, run.Check(t.Scenario, f.vmm))
		}
		if _, absent := os.Lstat(f.keys); absent == nil {
			err = badInputf("--keys: %s exists (name a new file)", f.keys)
		}
		if err != nil {
			return err
		}
		return a.conduct(c.Context(), file, &f)
	}
}

func (a *app) conduct(ctx context.Context, file *exercise.File, f *exerciseFlags) error {
	o, listener, err := a.listen(ctx, &f.serveFlags, "running an exercise")
	if err != nil {
		return err
	}
	defer listener.Close()
	stopWatching, err := a.watch(&o, f.alerts)
	if err != nil {
		return err
	}
	x, err := exercise.Open(exercise.Options{Home: a.home, File: file, VMM: f.vmm, Log: o.Log, Progress: a.stderr})
	if err != nil {
		return errors.Join(err, stopWatching())
	}
	// The server outlasts an interrupt, so that players are told why their terminals close.
	lasting := context.WithoutCancel(ctx)
	serving, stopServing := context.WithCancel(lasting)
	defer stopServing()
	o.Exercise = x
	var serveErr error
	served := make(chan struct{})
	go index.Keep(serving, o.Index)
	go func() {
		defer close(served)
		serveErr = api.Serve(serving, listener, o)
	}()

	fmt.Fprintf(a.stderr, "> starting each team's machine, for the exercise %s\n", x.ID)
	handout, err := x.Begin(ctx)
	if err == nil {
		handout.URL = urlOf(o, reachAt(f.listen, listener))
		err = a.handOut(handout, f.keys)
	}
	begun := err == nil
	if begun {
		select {
		case <-x.Over():
		case <-ctx.Done():
		case <-served:
		}
		fmt.Fprintln(a.stderr, "> the exercise is over; scoring and sealing its runs (Ctrl-C cuts that short)")
	}
	patience, stopHearing := signal.NotifyContext(lasting, syscall.SIGINT, syscall.SIGTERM)
	err = errors.Join(err, x.Close(patience))
	stopHearing()
	stopServing()
	<-served
	if err = errors.Join(err, serveErr, stopWatching()); !begun {
		return err
	}
	return errors.Join(err, a.conclude(lasting, x.ID, f.output))
}

// reachAt returns the address to give players. It keeps a name, which a certificate will have too.
func reachAt(asked string, listener net.Listener) string {
	host, _, _ := net.SplitHostPort(asked)
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host, _ = os.Hostname()
	}
	return net.JoinHostPort(cmp.Or(host, "localhost"), port)
}

func (a *app) handOut(h *exercise.Handout, path string) (err error) {
	to := *a
	if path != "" {
		var file *os.File
		if file, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err != nil {
			return fmt.Errorf("write the keys: %w", err)
		}
		defer func() { err = errors.Join(err, file.Close()) }()
		to.stdout = file
	}
	if a.json {
		err = printJSONLine(to.stdout, h)
	} else {
		rows := [][]string{{"NAME", "ROLE", "TEAM", remote.KeyVariable}}
		for _, k := range h.Keys {
			rows = append(rows, []string{k.Name, k.Role, cmp.Or(k.Team, "-"), k.Key})
		}
		fmt.Fprintf(to.stdout, "%s=%s\n\n", remote.URLVariable, h.URL)
		err = to.printTable(rows)
	}
	fmt.Fprintf(a.stderr, "\nThe exercise has begun at %s, and ends at %s. Ctrl-C ends it early.\n"+
		"Give each player the address and their own key. Next, for them: amberlab play shell\n"+
		"The lead's key opens the console there, and can: amberlab exercise status, amberlab freeze --all\n", h.URL, whenEnds(h.Ends))
	return err
}

func printJSONLine(w io.Writer, v any) error {
	text, err := inquiry.EncodeJSON(v, "")
	if err == nil {
		_, err = fmt.Fprintf(w, "%s\n", text)
	}
	return err
}

// conclude stores the debrief and prints it.
func (a *app) conclude(ctx context.Context, id, output string) error {
	record, err := exercise.Read(a.home, id)
	if err != nil {
		return err
	}
	d, err := debrief.Make(ctx, a.home, record, 0)
	if err != nil {
		return err
	}
	if a.json {
		err = printJSONLine(a.stdout, d)
	} else {
		fmt.Fprintln(a.stdout)
		err = a.printDebrief(d)
	}
	return errors.Join(err, a.writeDebrief(d, filepath.Join(record.Folder, exercise.DebriefFile)), a.writeDebrief(d, output))
}
