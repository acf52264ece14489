//go:build linux

package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"amberlab/lab/builder"
	"amberlab/lab/drivers"
	"amberlab/lab/host"
	"amberlab/lab/image/oci"
	"amberlab/scenarios"
)

// recipeFlags say what to build a template of the user's own from.
type recipeFlags struct {
	set                         *pflag.FlagSet
	request                     builder.Request
	dockerfile, context, target string
	args, allow, pip            []string
	offline                     bool
	readyWithin                 time.Duration
	limits                      scenarios.Limits
	memory, disk                string
}

func (f *recipeFlags) add(c *cobra.Command) {
	f.set, f.limits = pflag.NewFlagSet("", pflag.ContinueOnError), builder.DefaultLimits()
	f.set.StringVar(&f.request.Image, "image", "", "start from this `IMAGE`: a registry's, a template, a file from docker save, or an OCI layout")
	f.set.StringVarP(&f.dockerfile, "dockerfile", "f", "", "build this Dockerfile, or the one in this folder (`PATH`)")
	f.set.StringVar(&f.context, "context", "", "the `FOLDER` that COPY takes from (default: the Dockerfile's)")
	f.set.StringVar(&f.target, "target", "", "the Dockerfile's `STAGE` to build (default: the last)")
	f.set.StringArrayVar(&f.args, "build-arg", nil, "set an ARG, as `KEY=VALUE`, or as KEY from the environment")
	f.set.StringSliceVar(&f.request.Packages.Apt, "apt", nil, "install these Debian `PACKAGES`")
	f.set.StringArrayVar(&f.pip, "pip", nil, "install these Python `PACKAGES`")
	f.set.StringSliceVar(&f.request.Packages.Npm, "npm", nil, "install these npm `PACKAGES`")
	f.set.StringArrayVar(&f.allow, "allow", nil, "let steps reach this `ENTRY` of an allowlist, beside the host's apt, pypi and npm mirrors")
	f.set.BoolVar(&f.offline, "no-mirrors", false, "let steps reach only what --allow names")
	f.set.StringVar(&f.request.Service.Start, "start", "", "a `COMMAND` that is left running in the saved machine")
	f.set.StringVar(&f.request.Service.Ready, "ready", "", "a `COMMAND` that must succeed before the machine is saved")
	f.set.DurationVar(&f.readyWithin, "ready-within", 0, "how long --ready is tried (default 1m)")
	f.set.DurationVar(&f.limits.Time, "build-time", f.limits.Time, "the time limit of the whole build")
	f.set.IntVar(&f.limits.CPUs, "build-cpus", f.limits.CPUs, "the CPUs of the machine that runs the steps")
	f.set.StringVar(&f.memory, "build-memory", "2GiB", "its memory (`SIZE`)")
	f.set.StringVar(&f.disk, "build-disk", "16GiB", "its disk (`SIZE`)")
	c.Flags().AddFlagSet(f.set)
}

func (f *recipeFlags) given() (some bool) {
	f.set.VisitAll(func(flag *pflag.Flag) { some = some || flag.Changed })
	return some
}

// splitRequirements splits at a comma before a name, and not at one within "a[b,c]>=1,<2".
func splitRequirements(lists []string) (all []string) {
	for _, list := range lists {
		for i, part := range strings.Split(list, ",") {
			last := len(all) - 1
			if i > 0 && (strings.IndexAny(strings.TrimSpace(part), "<>=!~") == 0 || strings.Count(all[last], "[") > strings.Count(all[last], "]")) {
				all[last] += "," + part
			} else {
				all = append(all, strings.TrimSpace(part))
			}
		}
	}
	return all
}

func (f *recipeFlags) read() (r builder.Request, err error) {
	r = f.request
	r.Packages.Pip, r.Service.ReadyWithin = splitRequirements(f.pip), f.readyWithin.Seconds()
	if local, is := oci.Local(r.Image); is && r.Image != "" {
		if _, err := os.Stat(local.Path); err != nil {
			return r, fmt.Errorf("read the image: %w", err)
		}
		r.Image, r.Local = "", &local
	}
	if f.dockerfile == "" {
		if f.context != "" || f.target != "" || len(f.args) > 0 {
			return r, errors.New("--context, --target and --build-arg are for a Dockerfile (add --dockerfile)")
		}
		return r, nil
	}
	d := &builder.Dockerfile{Name: f.dockerfile, Target: f.target, Args: map[string]string{}}
	if info, err := os.Stat(d.Name); err == nil && info.IsDir() {
		d.Name = filepath.Join(d.Name, "Dockerfile")
	}
	text, err := os.ReadFile(d.Name)
	if err != nil {
		return r, fmt.Errorf("read the Dockerfile: %w", err)
	}
	ignore, err := os.ReadFile(d.Name + ".dockerignore")
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return r, err
	}
	d.Text, d.Context = string(text), builder.Context{Dir: cmp.Or(f.context, filepath.Dir(d.Name)), Ignore: string(ignore)}
	for _, arg := range f.args {
		name, value, given := strings.Cut(arg, "=")
		if !given {
			value, given = os.LookupEnv(name)
		}
		if given {
			d.Args[name] = value
		}
	}
	r.Dockerfile = d
	return r, nil
}

func (f *recipeFlags) options() (o builder.Options, err error) {
	o.Limits = f.limits
	most := scenarios.LargestMachine()
	for text, size := range map[*string]*int64{&f.memory: &o.Limits.Memory, &f.disk: &o.Limits.Disk} {
		bytes, err := humanize.ParseBytes(*text)
		if *size = int64(bytes); err != nil || bytes < 64<<20 || bytes > uint64(most.Disk) {
			return o, fmt.Errorf("%q is not a size from 64MiB to 1TiB (write one such as 4GiB)", *text)
		}
	}
	if o.Limits.CPUs < 1 || o.Limits.CPUs > most.CPUs || o.Limits.Time <= 0 {
		return o, fmt.Errorf("a build needs from 1 to %d CPUs, and some time (correct --build-cpus or --build-time)", most.CPUs)
	}
	o.Network.Limits = builder.DefaultNetworkLimits()
	if o.Network.Allow, _, err = builder.ParseAllow(f.allow); err == nil && !f.offline {
		o.Network.Mirrors, _, err = builder.ParseAllow(builder.Mirrors)
	}
	return o, err
}

// buildOwn makes the variants that a scenario needs of the template, or else the default one.
func (a *app) buildOwn(ctx context.Context, f *recipeFlags, name, scenario string, asked host.Build) error {
	request, err := f.read()
	request.Name, request.Refresh = name, asked.Refresh
	o, optionsErr := f.options()
	if err := cmp.Or(err, optionsErr, request.Check(), drivers.Check(asked.VMM)); err != nil {
		return badInput{err}
	}
	o.Home, o.VMM, o.Log, o.Variants = a.home, asked.VMM, a.stderr, []scenarios.Limits{scenarios.DefaultLimits()}
	if scenario != "" {
		s, err := scenarios.Open(scenario)
		if err != nil {
			return badInput{err}
		}
		o.Variants = nil
		for _, m := range s.AllMachines() {
			if m.Template == name {
				o.Variants = append(o.Variants, m.Limits)
			}
		}
		if o.Variants == nil {
			return badInputf("%s does not use the template %q (give the name that it uses)", scenario, name)
		}
	}
	if err := a.prepare(ctx, "building a template"); err != nil {
		return err
	}
	built, err := builder.Build(ctx, request, o)
	if err != nil {
		return err
	}
	if err := a.printBuilt(built.Variants); err != nil {
		return err
	}
	fmt.Fprintf(a.stderr, "Next: write `template: %s` in a scenario.\n", built.Name)
	return nil
}
