//go:build linux

package cli

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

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
	c := &cobra.Command{
		Use:   "build [base|toolbox]",
		Short: "Build a template, unless it is built",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(c *cobra.Command, args []string) error {
			if len(args) == 1 {
				build.Name = args[0]
			}
			if err := image.Check(build.Name); err != nil {
				return badInputf("%v", err)
			}
			machines := []scenarios.Machine{{Template: build.Name, Limits: scenarios.DefaultLimits()}}
			if scenario != "" {
				s, err := loadScenario(scenario, build.VMM)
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
			build.Home = a.home
			built, err := a.buildFor(c.Context(), build, machines)
			if err != nil {
				return err
			}
			if a.json {
				return a.printJSON(built[0])
			}
			return a.printTemplates(built)
		},
	}
	addVMMFlag(c, &build.VMM)
	c.Flags().StringVar(&scenario, "for", "", "build the template and variant that this scenario needs")
	c.Flags().BoolVar(&build.Refresh, "refresh", false, "fetch the guest's packages and kernel again")
	return a.withJSON(c)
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
		t, err := build.Run(ctx, progress.New(a.stderr, host.BuildSteps))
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
			switch {
			case err != nil:
				return err
			case a.json:
				return a.printJSON(append([]*template.Template{}, all...))
			case len(all) == 0:
				fmt.Fprintf(a.stderr, "No templates yet. Next: %s setup\n", self())
				return nil
			}
			return a.printTemplates(all)
		},
	})
}

func (a *app) printTemplates(all []*template.Template) error {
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
	return a.printTable(rows)
}

func (a *app) templateRemove() *cobra.Command {
	var force bool
	c := &cobra.Command{
		Use: "rm NAME|ID...", Aliases: []string{"remove"},
		Short: "Remove one variant by its id, or all of a name",
		Args:  cobra.MinimumNArgs(1),
		RunE: func(c *cobra.Command, names []string) error {
			for _, name := range names {
				matches, err := template.Match(a.home, name)
				if err != nil {
					return err
				}
				if len(matches) == 0 {
					return badInputf("there is no template %q (`amberlab template list` lists them)", name)
				}
				for _, t := range matches {
					if err := template.Remove(c.Context(), a.home, t, force); err != nil {
						return err
					}
					fmt.Fprintln(a.stdout, "Removed", t.Name, t.ShortID())
				}
			}
			return nil
		},
	}
	c.Flags().BoolVar(&force, "force", false, "remove it even if frozen runs need it for replay")
	return c
}
