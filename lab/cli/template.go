//go:build linux

package cli

import (
	"fmt"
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
	build := host.Build{Name: image.Base, Limits: scenarios.DefaultLimits()}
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
			if scenario != "" {
				s, err := loadScenario(scenario, build.VMM)
				if err != nil {
					return err
				}
				if len(args) == 1 && s.Template != build.Name {
					return badInputf("%s uses the template %s, not %s (leave the name out)", scenario, s.Template, build.Name)
				}
				build.Name, build.Limits = s.Template, s.Limits
			}
			if err := a.prepare(c.Context(), "building a template"); err != nil {
				return err
			}
			build.Home = a.home
			t, err := build.Run(c.Context(), progress.New(a.stderr, host.BuildSteps))
			if err != nil {
				return err
			}
			if a.json {
				return a.printJSON(t)
			}
			return a.printTemplates([]*template.Template{t})
		},
	}
	addVMMFlag(c, &build.VMM)
	c.Flags().StringVar(&scenario, "for", "", "build the template and variant that this scenario needs")
	c.Flags().BoolVar(&build.Refresh, "refresh", false, "fetch the guest's packages and kernel again")
	return a.withJSON(c)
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
