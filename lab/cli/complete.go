package cli

import (
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"amberlab/lab/home"
	"amberlab/replay/evidence"
	"amberlab/scenarios"
)

// firstArgument finds what a command's usage line calls its first argument.
var firstArgument = regexp.MustCompile(`^\S+ \[?([A-Z]+)`)

// completeArguments has the shell offer the scenarios or the runs to each command
// beneath c that takes one. Where none matches, the shell offers files.
func completeArguments(c *cobra.Command) {
	for _, sub := range c.Commands() {
		completeArguments(sub)
	}
	found := firstArgument.FindStringSubmatch(c.Use)
	if found == nil {
		return
	}
	names := map[string]func() []string{"SCENARIO": scenarios.Library, "RUN": runNames}[found[1]]
	if names == nil {
		return
	}
	c.ValidArgsFunction = func(_ *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveDefault
		}
		return slices.DeleteFunc(slices.Clone(names()), func(name string) bool { return !strings.HasPrefix(name, typed) }), cobra.ShellCompDirectiveDefault
	}
}

// runNames has only "last" for a user who cannot read the home, and will add sudo.
func runNames() []string {
	names := []string{"last"}
	if h, err := home.FromEnvironment(); err == nil {
		runs, _ := evidence.List(h.Runs())
		for _, run := range runs {
			names = append(names, run.ID())
		}
	}
	return names
}
