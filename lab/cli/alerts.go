package cli

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"github.com/spf13/cobra"

	"amberlab/classifiers/yamlfile"
	"amberlab/lab/alerts"
)

func addAlertsFlag(c *cobra.Command, file *string) {
	c.Flags().StringVar(file, "alerts", "", "read the receivers of alerts from `FILE` (default: alerts.yaml in the home)")
}

func (a *app) alertsCommand() *cobra.Command {
	var file string
	check := &cobra.Command{
		Use: "check", Short: "Check the alerts file, and list its receivers", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			receivers, err := a.receivers(file, nil)
			if err != nil {
				return err
			}
			list, rows := []map[string]string{}, [][]string{{"RECEIVER", "FORMAT"}}
			for _, r := range receivers {
				list, rows = append(list, map[string]string{"receiver": r.Name, "format": r.Format}), append(rows, []string{r.Name, r.Format})
			}
			if a.json {
				return a.printJSON(list)
			}
			return a.printTable(rows)
		},
	}
	test := &cobra.Command{
		Use: "test [RECEIVER...]", Short: "Send each receiver a test message",
		RunE: func(c *cobra.Command, names []string) error {
			receivers, err := a.receivers(file, names)
			if err != nil {
				return err
			}
			if len(receivers) == 0 {
				return badInputf("there is nobody to send to (add a receiver to the alerts file)")
			}
			trials := make([]alertTrial, len(receivers))
			var all sync.WaitGroup
			for i, r := range receivers {
				all.Go(func() {
					trials[i] = alertTrial{Receiver: r.Name, Delivered: true}
					if err := r.Test(c.Context()); err != nil {
						trials[i] = alertTrial{Receiver: r.Name, Error: err.Error()}
					}
				})
			}
			all.Wait()
			return a.printAlertTrials(trials)
		},
	}
	addAlertsFlag(check, &file)
	addAlertsFlag(test, &file)
	return group("alerts", "Check and test the webhooks that `serve` sends", a.withJSON(check), a.withJSON(test))
}

// receivers returns those of the given names, or all.
func (a *app) receivers(file string, names []string) ([]*alerts.Receiver, error) {
	config, err := alerts.Load(cmp.Or(file, alerts.DefaultFile(a.home)))
	if err != nil {
		return nil, badInput{a.home.Explain(err)}
	}
	for _, warning := range config.Warnings {
		fmt.Fprintln(a.stderr, "warning:", warning)
	}
	var known []string
	for _, r := range config.Receivers {
		known = append(known, r.Name)
	}
	for _, name := range names {
		if len(known) > 0 && !slices.Contains(known, name) {
			return nil, badInputf("there is no receiver %q (%s)", name, yamlfile.Suggest(name, known))
		}
	}
	return slices.DeleteFunc(config.Receivers, func(r *alerts.Receiver) bool { return len(names) > 0 && !slices.Contains(names, r.Name) }), nil
}

type alertTrial struct {
	Receiver  string `json:"receiver"`
	Delivered bool   `json:"delivered"`
	Error     string `json:"error,omitempty"`
}

func (a *app) printAlertTrials(trials []alertTrial) (err error) {
	var rows [][]string
	var code exitCode
	for _, t := range trials {
		if rows = append(rows, []string{t.Receiver, "delivered"}); !t.Delivered {
			rows[len(rows)-1][1], code = "failed: "+t.Error, exitFailed
		}
	}
	if a.json {
		err = a.printJSON(trials)
	} else {
		err = a.printTable(rows)
	}
	return cmp.Or(err, error(code))
}
