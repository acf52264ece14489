package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"amberlab/lab/remote"
)

var (
	// servedCommands ask the server, when one is named.
	servedCommands = []string{
		"whoami", "run", "runs", "show", "freeze", "release", "query", "verify", "triage", "triage verdict",
		"replay timeline", "replay ps", "replay diff", "replay shell",
		"exercise status", "exercise resume", "exercise debrief",
		"play status", "play shell", "play attempt", "play log", "play checkpoint", "play reset",
	}
	// homelessCommands, with all beneath them, need no lab, or make one. Those that can
	// read a run's folder or bundle are refused by listRuns if they are given a run's name.
	homelessCommands = []string{
		"help", "completion", cobra.ShellCompRequestCmd, cobra.ShellCompNoDescRequestCmd, "rules", "scenarios", "report", "replay memory", "serve", "indexer",
	}
)

// connect refuses a command that would use the local home while a server is named.
func (a *app) connect(c *cobra.Command) (err error) {
	if os.Getenv(remote.URLVariable) == "" {
		return nil
	}
	a.elsewhere = true
	name := strings.TrimPrefix(c.CommandPath(), c.Root().Name()+" ")
	if slices.Contains(servedCommands, name) {
		if a.remote, err = remote.New(os.Getenv); err != nil {
			return badInput{err}
		}
		a.remote.Warn = func(warning string) { a.warnAll(warning) }
		return nil
	}
	onlyHelps := c.Annotations[isGroup] != ""
	if onlyHelps || slices.ContainsFunc(homelessCommands, func(free string) bool { return strings.HasPrefix(name+" ", free+" ") }) {
		return nil
	}
	return notServed("`" + c.CommandPath() + "`")
}

func notServed(what string) error {
	return badInputf("%s does not work through a server, and %s names one (do it on the lab's host, or unset %[2]s to use this machine)", what, remote.URLVariable)
}

// served reports whether the server has the named runs. A folder or a bundle is read where it is.
func (a *app) served(names ...string) bool {
	return a.remote != nil && !slices.ContainsFunc(names, func(name string) bool {
		where, err := locate(name)
		return err != nil || where != inHome
	})
}

func isBadRemoteInput(err error) bool {
	refused, ok := errors.AsType[*remote.Error](err)
	return ok && refused.BadInput()
}

// refuseFlags fails if one of the flags, for which the server has no way, was given.
func refuseFlags(c *cobra.Command, names ...string) error {
	if i := slices.IndexFunc(names, c.Flags().Changed); i >= 0 {
		return notServed("--" + names[i])
	}
	return nil
}

// parameters turns those of the flags that were given into a route's parameters of the same names.
func parameters(c *cobra.Command, names ...string) url.Values {
	query := url.Values{}
	for _, name := range names {
		flag := c.Flags().Lookup(name)
		if list, ok := flag.Value.(pflag.SliceValue); ok {
			query[name] = list.GetSlice()
		} else if flag.Changed {
			query.Set(name, flag.Value.String())
		}
	}
	return query
}

// ask returns the server's answer as a T.
func ask[T any](ctx context.Context, a *app, r remote.Request) (answer T, err error) {
	err = a.remote.Call(ctx, r, &answer)
	return answer, err
}

// relay prints the server's answer as it is, but for what a terminal would act on.
func (a *app) relay(ctx context.Context, r remote.Request) error {
	body, err := a.remote.Open(ctx, r)
	if err != nil {
		return err
	}
	defer body.Close()
	out := guarded(a.stdout)
	if _, err = io.Copy(out, body); errors.Is(err, io.ErrUnexpectedEOF) {
		err = fmt.Errorf("the answer of %s was cut short (its log may say why)", a.remote.URL())
	}
	return errors.Join(err, out.Close())
}

func (a *app) whoamiCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:   "whoami",
		Short: "Check the connection to a server, and describe your key",
		Args:  cobra.NoArgs,
		RunE: func(c *cobra.Command, _ []string) error {
			if a.remote == nil {
				return badInputf("no server is named (set %s and %s)", remote.URLVariable, remote.KeyVariable)
			}
			key, err := ask[map[string]any](c.Context(), a, remote.Request{Path: "/whoami"})
			if err != nil {
				return err
			} else if a.json {
				return a.printJSON(key)
			}
			expires := "never"
			if at, err := time.Parse(time.RFC3339, fmt.Sprint(key["expires"])); err == nil {
				expires = at.Local().Format(time.DateTime)
			}
			return a.printTable([][]string{{"server", a.remote.URL()}, {"name", fmt.Sprint(key["name"])}, {"role", fmt.Sprint(key["role"])}, {"expires", expires}})
		},
	})
}
