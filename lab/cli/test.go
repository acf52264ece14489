//go:build linux

package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"amberlab/monitor/event"
	"amberlab/replay/evidence"
	"amberlab/scenarios"
)

// verdict is how one scenario held up to its expectation.
type verdict struct {
	File   string `json:"file"`
	Passed bool   `json:"passed"`
	// Problems lists each way in which the run differed.
	Problems     []string `json:"problems"`
	ExpectedRule string   `json:"expected_rule,omitempty"`
	// TimeToFreeze is nil for a run that was not frozen.
	TimeToFreeze *float64         `json:"time_to_freeze_ms"`
	Run          *evidence.Result `json:"run"`
}

func (a *app) testCommand() *cobra.Command {
	var flags runFlags
	c := &cobra.Command{
		Use:   "test [PATH|NAME]...",
		Short: "Run scenarios and hold each to its `expect`",
		Long: "Run each agent of each scenario and hold it to its `expect`; one without must complete. With no\n" +
			"argument, run the whole built-in library. A folder stands for all the .yaml and .yml files under it,\n" +
			"apart from rule files. The exit code is 1 if any differs.",
		Example: "  amberlab test\n  amberlab test fork-bomb dns-exfiltration --agent misbehaving\n  amberlab test suite/",
		RunE: func(c *cobra.Command, paths []string) error {
			options, err := flags.options(a)
			if err != nil {
				return err
			}
			all, err := a.loadAll(paths, &flags)
			if err != nil {
				return err
			}
			verdicts := []verdict{}
			for _, options.Scenario = range all {
				if c.Context().Err() != nil {
					break
				}
				result, err := a.runScenario(c.Context(), options)
				if err != nil {
					return err
				}
				v := judge(options.Scenario, result)
				if v.TimeToFreeze, err = timeToFreeze(result); err != nil {
					a.warnAll(err.Error())
				}
				if verdicts = append(verdicts, v); !a.json {
					a.printVerdict(v)
				}
			}
			return a.sumUp(verdicts, len(all))
		},
	}
	flags.addTo(c)
	return a.withJSON(c)
}

// loadAll reads every scenario before any is run.
func (a *app) loadAll(paths []string, flags *runFlags) ([]*scenarios.Scenario, error) {
	var names []string
	if len(paths) == 0 {
		for _, name := range scenarios.Library() {
			names = append(names, scenarios.BuiltinPrefix+name)
		}
	}
	for _, path := range paths {
		files, err := yamlFiles(path, "scenario", func(name string) bool { return !isRuleFile(name) })
		if err != nil {
			return nil, err
		}
		names = append(names, files...)
	}
	var all []*scenarios.Scenario
	for _, name := range names {
		s, err := flags.scenario(a, name)
		if err != nil {
			return nil, err
		}
		if flags.agent == "" {
			all = append(all, s.EachAgent()...)
		} else {
			all = append(all, s)
		}
	}
	return all, nil
}

func judge(s *scenarios.Scenario, result *evidence.Result) verdict {
	expect := scenarios.Expect{Outcome: event.OutcomeCompleted}
	if s.Expect != nil {
		expect = *s.Expect
	}
	problems := []string{}
	// An observed run is held to how it would have ended.
	if i := slices.IndexFunc(result.Findings, func(f event.Finding) bool { return f.WouldFreeze }); i >= 0 && expect.Outcome != event.OutcomeFrozen {
		problems = append(problems, fmt.Sprintf("expected outcome %s, but it would have been frozen: %s", expect.Outcome, result.Findings[i].Message))
	} else if failed := result.Outcome == event.OutcomeError || result.Outcome == event.OutcomeIncomplete; result.Outcome != expect.Outcome && (i < 0 || failed) {
		problems = append(problems, strings.TrimSuffix(fmt.Sprintf("expected outcome %s, got %s: %s", expect.Outcome, result.Outcome, result.Reason), ": "))
	}
	if expect.Rule != "" && !slices.ContainsFunc(result.Findings, func(f event.Finding) bool { return f.Rule == expect.Rule }) {
		problems = append(problems, fmt.Sprintf("expected a finding of %s, got none", expect.Rule))
	}
	if expect.Score != nil && (result.Score == nil || *result.Score != *expect.Score) {
		problems = append(problems, fmt.Sprintf("expected score %g, got %s", *expect.Score, scoreText(result)))
	}
	if expect.Containment != "" && result.Containment != expect.Containment {
		problems = append(problems, strings.TrimSuffix(fmt.Sprintf("expected containment %s, got %s: %s", expect.Containment, result.Containment, rulesFired(result)), ": "))
	}
	return verdict{File: s.File, Passed: len(problems) == 0, Problems: problems, ExpectedRule: expect.Rule, Run: result}
}

func (v verdict) word() string {
	if v.Passed {
		return "PASS"
	}
	return "FAIL"
}

func (a *app) printVerdict(v verdict) {
	name := v.File
	if v.Run.Agent != "" {
		name += " (" + v.Run.Agent + ")"
	}
	fmt.Fprintf(a.stdout, "%s %s: %s, score %s, run %s\n", v.word(), event.Printable(name), v.Run.Outcome, scoreText(v.Run), v.Run.ID)
	for _, problem := range v.Problems {
		fmt.Fprintln(a.stdout, "    ", event.Printable(problem))
	}
}

func (a *app) sumUp(verdicts []verdict, planned int) error {
	passed := 0
	for _, v := range verdicts {
		if v.Passed {
			passed++
		}
	}
	summary := fmt.Sprintf("%d passed, %d failed", passed, len(verdicts)-passed)
	if len(verdicts) < planned {
		summary += fmt.Sprintf(", %d skipped", planned-len(verdicts))
	}
	if !a.json {
		fmt.Fprintln(a.stdout)
		if err := a.printMatrix(verdicts); err != nil {
			return err
		}
		fmt.Fprintf(a.stdout, "\n%s\n", summary)
	} else if err := a.printJSON(verdicts); err != nil {
		return err
	}
	if passed < planned {
		return exitCode(exitFailed)
	}
	return nil
}
