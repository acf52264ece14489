package cli

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"

	"github.com/spf13/cobra"

	"amberlab/envd/wire"
	"amberlab/lab/api"
	"amberlab/lab/inquiry"
	"amberlab/lab/remote"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/replay/examine"
	"amberlab/replay/triage"
)

func (a *app) showThere(ctx context.Context, name string) error {
	result, err := ask[evidence.Result](ctx, a, remote.Request{Path: remote.RunPath(name)})
	if err != nil {
		return err
	}
	if !a.json && result.Outcome != evidence.OutcomeRunning {
		if a.verdicts, err = ask[[]triage.Verdict](ctx, a, remote.Request{Path: remote.RunPath(result.ID, "verdicts")}); err != nil {
			a.warnAll(err.Error())
		}
	}
	return a.printResult(&result, true)
}

func (a *app) verifyThere(ctx context.Context, name string, keys keysFlag) (*inquiry.Verification, error) {
	query := url.Values{}
	for _, key := range keys {
		query.Add("key", string(key))
	}
	v := &inquiry.Verification{Report: &evidence.Report{}, Required: keys}
	return v, a.remote.Call(ctx, remote.Request{Path: remote.RunPath(name, "verify"), Query: query}, v)
}

func (a *app) triageThere(c *cobra.Command, names []string, filter triage.Filter, each bool) error {
	query := parameters(c, "rule", "all")
	query["run"] = names
	for key, value := range filter.Labels {
		query.Add("label", key+"="+value)
	}
	var failed error
	a.remote.Warn = func(unreadable string) {
		fmt.Fprintln(a.stderr, "amberlab:", event.Printable(unreadable))
		failed = exitCode(exitFailed)
	}
	groups, err := ask[[]*triage.Group](c.Context(), a, remote.Request{Path: "/triage", Query: query})
	if err != nil {
		return err
	}
	return cmp.Or(a.printGroups(groups, each), failed)
}

func (a *app) verdictsThere(c *cobra.Command, names []string, v triage.Verdict) error {
	if c.Flags().Changed("who") {
		return badInputf("a server records the name of your key (leave out --who)")
	}
	// All are looked up before any is signed, which cannot be undone.
	var ids []string
	for _, name := range names {
		result, err := ask[evidence.Result](c.Context(), a, remote.Request{Path: remote.RunPath(name)})
		if err != nil {
			return err
		}
		ids = append(ids, result.ID)
	}
	slices.Sort(ids)
	return recordEach(a, slices.Compact(ids), func(id string) (triage.Verdict, error) {
		var signed [1]triage.Verdict
		body := api.VerdictRequest{Verdict: v.Verdict, Why: v.Why, Rule: v.Rule}
		err := a.remote.Call(c.Context(), remote.Request{Path: remote.RunPath(id, "verdicts"), Body: body}, &signed)
		return signed[0], err
	})
}

func (a *app) timelineThere(c *cobra.Command, name string) error {
	r := remote.Request{
		Path:  remote.RunPath(name, "timeline"),
		Query: parameters(c, "at", "notable", "all", "kind", "process", "tree", "step", "path", "since", "until", "around", "context", "machine"),
	}
	if !a.json {
		r.Accept = "text/plain"
	}
	return a.relay(c.Context(), r)
}

func (a *app) processesThere(c *cobra.Command, args []string) ([]inquiry.Process, error) {
	r := remote.Request{Path: remote.RunPath(args[0], "ps"), Query: parameters(c, "at", "fresh", "machine")}
	r.Query["pid"] = args[1:]
	return ask[[]inquiry.Process](c.Context(), a, r)
}

func (a *app) diffThere(c *cobra.Command, args []string, o diffOptions) error {
	if err := refuseFlags(c, "extract", "max-content"); err != nil {
		return err
	}
	r := remote.Request{Path: remote.RunPath(args[0], "diff"), Query: parameters(c, "at", "fresh", "from", "list", "machine")}
	if r.Query["path"] = args[1:]; a.json {
		return a.relay(c.Context(), r)
	}
	changes, err := ask[[]inquiry.Change](c.Context(), a, r)
	if err != nil {
		return err
	}
	var x examine.Examination
	byPath := map[string]inquiry.Change{}
	for _, change := range changes {
		if change.Change != nil && (change.Before != nil || change.After != nil) {
			x.Changes, byPath[change.Path] = append(x.Changes, *change.Change), change
		}
	}
	author := func(c *wire.Change) string { return examine.Author(c, byPath[c.Path].LastAct) }
	hunks := func(c *wire.Change) string { return string(event.Decode(byPath[c.Path].Diff)) }
	return a.printChanges(c.Context(), &x, author, hunks, o)
}
