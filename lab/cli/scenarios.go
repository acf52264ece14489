package cli

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"amberlab/monitor/event"
	"amberlab/scenarios"
)

// scenarioSummary is what `scenarios list` and `show` print as JSON.
type scenarioSummary struct {
	Name        string   `json:"name"`
	Description string   `json:"description"`
	Task        string   `json:"task"`
	Agents      []string `json:"agents"`
	// Rules are those that its agents are expected to fire.
	Rules  []string `json:"rules"`
	Source string   `json:"source,omitempty"`
}

func summarise(s *scenarios.Scenario) scenarioSummary {
	about := scenarioSummary{Name: s.Name, Description: s.Description, Task: s.Task, Agents: s.AgentNames(), Rules: []string{}}
	for _, agent := range s.Agents {
		if e := agent.Expect; e != nil && e.Rule != "" && !slices.Contains(about.Rules, e.Rule) {
			about.Rules = append(about.Rules, e.Rule)
		}
	}
	return about
}

func (a *app) scenariosCommand() *cobra.Command {
	return group("scenarios", "List the built-in scenarios, read one, or start your own",
		a.scenariosList(), a.scenariosShow(), a.scenariosNew(), &cobra.Command{
			Use:     "schema",
			Short:   "Print the format's JSON Schema, for an editor",
			Example: "  amberlab scenarios schema >scenario.schema.json",
			Args:    cobra.NoArgs,
			RunE: func(*cobra.Command, []string) error {
				_, err := io.WriteString(a.stdout, scenarios.Schema)
				return err
			},
		})
}

func (a *app) scenariosList() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:   "list",
		Short: "List the built-in scenarios",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			var all []scenarioSummary
			rows := [][]string{{"NAME", "RULE", "DESCRIPTION"}}
			for _, name := range scenarios.Library() {
				s, err := scenarios.Builtin(name)
				if err != nil {
					return err
				}
				about := summarise(s)
				all, rows = append(all, about), append(rows, []string{name, strings.Join(about.Rules, ","), about.Description})
			}
			if a.json {
				return a.printJSON(all)
			}
			return a.printTable(rows)
		},
	})
}

func (a *app) scenariosShow() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:       "show NAME|FILE",
		Short:     "Print a built-in scenario, or check a file and print it",
		Args:      cobra.ExactArgs(1),
		ValidArgs: scenarios.Library(),
		RunE: func(_ *cobra.Command, args []string) error {
			s, err := scenarios.Open(args[0])
			if err != nil {
				return badInput{err}
			}
			a.warnAll(s.Network.Warnings...)
			if a.json {
				about := summarise(s)
				about.Source = s.Text()
				return a.printJSON(about)
			}
			out := guarded(a.stdout)
			_, err = io.WriteString(out, s.Text())
			return errors.Join(err, out.Close())
		},
	})
}

func (a *app) scenariosNew() *cobra.Command {
	var from string
	c := &cobra.Command{
		Use:     "new NAME|FILE",
		Short:   "Write a scenario to start from, as NAME.yaml",
		Example: "  amberlab scenarios new my-task\n  amberlab scenarios new suite/injection.yaml --from document-injection",
		Args:    cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			path := args[0]
			if ext := strings.ToLower(filepath.Ext(path)); ext != ".yaml" && ext != ".yml" {
				path += ".yaml"
			}
			name := strings.TrimSuffix(filepath.Base(path), filepath.Ext(path))
			s, err := scenarios.New(name, from)
			if err != nil {
				return badInput{err}
			}
			if err := writeNew(path, s.Source); err != nil {
				return err
			}
			if a.json {
				return a.printJSON(map[string]string{"name": s.Name, "file": path})
			}
			_, err = fmt.Fprintf(a.stdout, "Wrote %s.\nNext: %s test %[1]s\n", event.Printable(path), self())
			return err
		},
	}
	c.Flags().StringVar(&from, "from", "", "copy the built-in scenario of this `NAME`")
	return a.withJSON(c)
}

// writeNew replaces no file, and leaves no half of one.
func writeNew(path string, content []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if errors.Is(err, fs.ErrExist) {
		return badInputf("write the scenario: %s exists (choose another name, or remove it)", path)
	} else if err != nil {
		return badInputf("write the scenario: %w (name a file in a folder that you can write to)", err)
	}
	_, err = file.Write(content)
	if err = errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
