package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"amberlab/classifiers"
	"amberlab/classifiers/yamlfile"
	"amberlab/monitor/event"
	"amberlab/replay/backtest"
	"amberlab/scenarios"
)

const rulePathHelp = "PATH is a rule file, or a folder that stands for the rule files under it."

func (a *app) rulesCommand() *cobra.Command {
	return group("rules", "List, check and test rules, and try them on stored runs",
		a.ruleCommand("list", "List the pack's rules, and any others", a.listRules),
		a.ruleCommand("check", "Check that rules load", a.checkRules),
		a.ruleCommand("test", "Run each rule's firing trace and near miss", a.testRules),
		a.backtestCommand())
}

// ruleCommand makes a command that acts on a set of rules, of which the user
// has asked about the chosen.
func (a *app) ruleCommand(name, short string, act func(set *classifiers.RuleSet, chosen []classifiers.Description) error) *cobra.Command {
	var scenario string
	var noPack bool
	c := &cobra.Command{
		Use: name + " [PATH...]", Short: short,
		Long: short + ".\n" + rulePathHelp + " Its rules are added to the pack.",
		RunE: func(_ *cobra.Command, paths []string) error {
			if noPack && (scenario != "" || len(paths) == 0) {
				return badInputf("--no-pack is for rule files alone (name one, and leave out --scenario)")
			}
			pack := classifiers.None()
			if !noPack {
				var err error
				if pack, err = classifiers.Pack(); err != nil {
					return err
				}
			}
			set, err := addRules(pack, scenario, paths)
			if err != nil {
				return badInput{err}
			}
			chosen := set.Describe()
			if scenario != "" || len(paths) > 0 {
				chosen = chosen[len(pack.IDs()):]
			}
			return act(set, chosen)
		},
	}
	c.Flags().StringVar(&scenario, "scenario", "", "start from the rules as the scenario in `FILE` has them")
	c.Flags().BoolVar(&noPack, "no-pack", false, "leave out the pack, as for an edited copy of it")
	return a.withJSON(c)
}

func addRules(set *classifiers.RuleSet, scenario string, paths []string) (*classifiers.RuleSet, error) {
	if scenario != "" {
		s, err := scenarios.Open(scenario)
		if err != nil {
			return nil, err
		}
		set = s.Rules
	}
	files, err := readRuleFiles(paths)
	for _, file := range files {
		if err == nil {
			set, err = set.With(file.Name, file.Data)
		}
	}
	return set, err
}

func readRuleFiles(paths []string) ([]backtest.File, error) {
	var files []backtest.File
	for _, path := range paths {
		names, err := yamlFiles(path, "rule file", func(name string) bool { return isRuleFile(name) || !isYAML(name) })
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			data, err := scenarios.ReadFile(name)
			if err != nil {
				return nil, err
			}
			if root, err := yamlfile.Parse(name, data); err == nil && root.Lookup("agent") != nil {
				return nil, root.Errorf("this is a scenario, not a rule file (give it to list, check or test with --scenario)")
			}
			files = append(files, backtest.File{Name: name, Data: data})
		}
	}
	return files, nil
}

func (a *app) listRules(set *classifiers.RuleSet, _ []classifiers.Description) error {
	all := set.Describe()
	if a.json {
		return a.printJSON(all)
	}
	rows := [][]string{{"ID", "ACTION", "SEVERITY", "TAGS", "PLACE"}}
	for _, r := range all {
		action := string(r.Action)
		if r.Guard {
			action += " (guard)"
		}
		rows = append(rows, []string{r.ID, action, string(r.Severity), strings.Join(r.Tags, ","), r.Place})
	}
	return a.printTable(rows)
}

func (a *app) checkRules(_ *classifiers.RuleSet, chosen []classifiers.Description) error {
	if a.json {
		return a.printJSON(chosen)
	}
	_, err := fmt.Fprintf(a.stdout, "ok: %s\n", english.Plural(len(chosen), "rule", ""))
	return err
}

func (a *app) testRules(set *classifiers.RuleSet, chosen []classifiers.Description) error {
	trials := []classifiers.Trial{}
	for _, r := range chosen {
		trials = append(trials, set.Test(r.ID))
	}
	failed := len(slices.DeleteFunc(slices.Clone(trials), func(t classifiers.Trial) bool { return t.Passed }))
	if !a.json {
		for _, t := range trials {
			word := "FAIL"
			if t.Passed {
				word = "PASS"
			}
			fmt.Fprintf(a.stdout, "%s %s: %s\n", word, t.Rule, english.Plural(t.Tests, "test", ""))
			for _, problem := range t.Problems {
				fmt.Fprintln(a.stdout, "    ", event.Printable(problem))
			}
		}
		fmt.Fprintf(a.stdout, "%d passed, %d failed\n", len(trials)-failed, failed)
	} else if err := a.printJSON(trials); err != nil {
		return err
	}
	if failed > 0 {
		return exitCode(exitFailed)
	}
	return nil
}
