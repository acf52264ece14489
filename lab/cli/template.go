//go:build linux

package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"amberlab/lab/builder"
	"amberlab/lab/host"
	"amberlab/lab/image"
	"amberlab/lab/progress"
	"amberlab/lab/template"
	"amberlab/scenarios"
)

func (a *app) templateCommand() *cobra.Command {
	return group("template", "Build, list and remove templates", a.templateBuild(), a.templateList(), a.templateRemove())
}

func (a *app) templateBuild() *cobra.Command {
	build := host.Build{Name: image.Base}
	var scenario string
	var own recipeFlags
	c := &cobra.Command{
		Use:   "build [NAME]",
		Short: "Build base, toolbox, or a template of your own from an image, a Dockerfile or packages",
		Example: `  amberlab template build py --image python:3.12-slim
  amberlab template build app --dockerfile ./Dockerfile --start 'python3 app.py' --ready 'curl -fs localhost:8000'
  amberlab template build data --apt jq --pip numpy,pandas`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(c *cobra.Command, args []string) error {
			if len(args) == 1 {
				build.Name = args[0]
			}
			if build.Home = a.home; own.given() {
				return a.buildOwn(c.Context(), &own, strings.Join(args, ""), scenario, build)
			}
			if !image.IsBuiltin(build.Name) {
				if _, err := image.FindCustom(a.home, build.Name); errors.Is(err, image.ErrUnknown) || build.Refresh {
					return badInputf("%q is not built in, so say what to build it from (add --image, --dockerfile, --apt, --pip or --npm)", build.Name)
				}
			}
			machines := []scenarios.Machine{{Template: build.Name, Limits: scenarios.DefaultLimits()}}
			if scenario != "" {
				s, err := a.loadScenario(scenario, build.VMM)
				if err != nil {
					return err
				}
				if len(args) == 1 && s.Template != build.Name {
					return badInputf("%s uses the template %s, not %s (leave the name out)", scenario, s.Template, build.Name)
				}
				machines = s.AllMachines()
			}
			if err := a.prepare(c.Context(), "building a template"); err != nil {
				return err
			}
			built, err := a.buildFor(c.Context(), build, machines)
			if err != nil {
				return err
			}
			return a.printBuilt(built)
		},
	}
	addVMMFlag(c, &build.VMM)
	c.Flags().StringVar(&scenario, "for", "", "build the template and variant that this scenario needs")
	c.Flags().BoolVar(&build.Refresh, "refresh", false, "fetch the packages, the kernel or the images again, and run every step again")
	own.add(c)
	return a.withJSON(c)
}

func (a *app) printBuilt(built []*template.Template) error {
	if a.json {
		return a.printJSON(built[0])
	}
	return a.printTemplates(built, nil)
}

// buildFor builds each variant that the machines need, and refreshes each image at most once.
func (a *app) buildFor(ctx context.Context, asked host.Build, machines []scenarios.Machine) (built []*template.Template, err error) {
	for _, m := range machines {
		named := func(t *template.Template) bool { return t.Name == m.Template }
		if slices.ContainsFunc(built, func(t *template.Template) bool { return named(t) && t.Shape == template.ShapeFor(m.Limits) }) {
			continue
		}
		build := asked
		build.Name, build.Limits, build.Refresh = m.Template, m.Limits, asked.Refresh && !slices.ContainsFunc(built, named)
		steps := template.Steps
		if image.IsBuiltin(m.Template) {
			steps = host.BuildSteps
		}
		t, err := build.Run(ctx, progress.New(a.stderr, steps))
		if err != nil {
			return nil, err
		}
		built = append(built, t)
	}
	return built, nil
}

func (a *app) templateList() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use: "list", Aliases: []string{"ls"},
		Short: "List the built templates",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			all, err := template.All(a.home)
			customs, customsErr := image.Customs(a.home)
			switch err := errors.Join(err, customsErr); {
			case err != nil:
				return err
			case a.json:
				return a.printJSON(append([]*template.Template{}, all...))
			case len(all)+len(customs) == 0:
				fmt.Fprintf(a.stderr, "No templates yet. Next: %s setup\n", self())
				return nil
			}
			return a.printTemplates(all, customs)
		},
	})
}

// printTemplates adds a row for each of customs that has no variant.
func (a *app) printTemplates(all []*template.Template, customs []*image.Custom) error {
	frozen, err := template.FrozenRuns(a.home)
	if err != nil {
		return err
	}
	rows := [][]string{{"NAME", "ID", "VMM", "CPUS", "RAM", "DISK", "BUILT", "FROZEN RUNS"}}
	for _, t := range all {
		rows = append(rows, []string{
			t.Name, t.ShortID(), t.VMM.Name + " " + t.VMM.Version, strconv.Itoa(t.CPUs), humanize.IBytes(uint64(t.Memory)),
			humanize.IBytes(uint64(t.Disk)), t.Created.Local().Format(time.DateTime), strconv.Itoa(len(frozen[t.ID])),
		})
	}
	for _, c := range customs {
		if !slices.ContainsFunc(all, func(t *template.Template) bool { return t.Name == c.Name }) {
			rows = append(rows, []string{c.Name, "-", "-", "-", "-", "-", c.Created.Local().Format(time.DateTime), "0"})
		}
	}
	return a.printTable(rows)
}

func (a *app) templateRemove() *cobra.Command {
	var force, cache bool
	c := &cobra.Command{
		Use: "rm NAME|ID...", Aliases: []string{"remove"},
		Short: "Remove one variant by its id, or all of a name",
		Args: func(c *cobra.Command, names []string) error {
			if cache {
				return nil
			}
			return cobra.MinimumNArgs(1)(c, names)
		},
		RunE: func(c *cobra.Command, names []string) error {
			for _, name := range names {
				err := builder.Remove(c.Context(), a.home, name, force, func(what string) { fmt.Fprintln(a.stdout, "Removed", what) })
				if errors.Is(err, image.ErrUnknown) {
					return badInputf("there is no template %q (`amberlab template list` lists them)", name)
				} else if err != nil {
					return err
				}
			}
			if !cache {
				return nil
			}
			size, err := builder.Prune(c.Context(), a.home)
			if err == nil {
				fmt.Fprintln(a.stdout, "Removed", humanize.IBytes(uint64(size)), "of cached layers and steps")
			}
			return err
		},
	}
	c.Flags().BoolVar(&force, "force", false, "remove it even if frozen runs need it for replay")
	c.Flags().BoolVar(&cache, "cache", false, "remove the layers and steps that builds have cached")
	return c
}
