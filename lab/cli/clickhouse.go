//go:build linux

package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"amberlab/monitor/clickhouse"
	"amberlab/monitor/event"
	"amberlab/monitor/index"
)

func (a *app) clickhouseCommand() *cobra.Command {
	return group("clickhouse", "Choose where the tables are kept, and for how long", a.clickhouseSetCommand(), a.clickhouseStatusCommand())
}

func (a *app) clickhouseSetCommand() *cobra.Command {
	var dsn, readDSN string
	var retention ageFlag
	var unchecked bool
	c := &cobra.Command{
		Use:   "set",
		Short: "Store a server's DSNs, or the retention, in the home",
		Long: "Store a server's DSNs, or the retention, in the home. What is not given stays as it is.\n" +
			"A DSN of - is read from a line of stdin, which keeps its password from the list of processes.\n" +
			"An empty --dsn goes back to the embedded engine.",
		Example: "  amberlab clickhouse set --dsn - --retention 90d < dsn.txt",
		Args:    cobra.NoArgs,
		RunE: func(c *cobra.Command, _ []string) error {
			given := c.Flags().Changed
			if !given("dsn") && !given("read-dsn") && !given("retention") {
				return badInputf("there is nothing to set (give --dsn, --read-dsn or --retention)")
			}
			s, err := index.LoadSettings(a.home.ClickHouse())
			if err != nil {
				return a.home.Explain(err)
			}
			if age := time.Duration(retention); given("retention") {
				if age%day != 0 || age/day > math.MaxUint16 {
					return badInputf("--retention is in whole days (write it as in 90d, or 0 to keep runs for ever)")
				}
				s.RetentionDays = uint16(age / day)
			}
			stdin := bufio.NewReader(c.InOrStdin())
			if given("dsn") {
				before := s.DSN
				if s.DSN, err = takeDSN(c.Context(), "--dsn", dsn, stdin, unchecked); err != nil {
					return err
				} else if s.DSN.String() != before.String() { // more than its password has changed
					s.ReadDSN = ""
				}
			}
			if given("read-dsn") {
				if s.ReadDSN, err = takeDSN(c.Context(), "--read-dsn", readDSN, stdin, unchecked); err != nil {
					return err
				}
			}
			if s.ReadDSN != "" && (s.DSN == "" || s.ReadDSN.User() == s.DSN.User()) {
				return badInputf("--read-dsn goes with a --dsn of another user (give both, for a user who reads and one who writes)")
			}
			return a.applyIndexSettings(c.Context(), s)
		},
	}
	c.Flags().StringVar(&dsn, "dsn", "", "the user who writes: clickhouse://USER:PASSWORD@HOST:PORT/DATABASE")
	c.Flags().StringVar(&readDSN, "read-dsn", "", "a user who can only read, as whom queries run")
	c.Flags().Var(&retention, "retention", "how long after its start a run stays in the tables, such as 90d, or 0 for ever")
	c.Flags().BoolVar(&unchecked, "no-check", false, "do not log in to the server first")
	return a.withJSON(c)
}

func takeDSN(ctx context.Context, flag, text string, stdin *bufio.Reader, unchecked bool) (clickhouse.DSN, error) {
	if text == "-" {
		line, err := stdin.ReadString('\n')
		if text = strings.TrimSpace(line); text == "" || err != nil && !errors.Is(err, io.EOF) {
			return "", badInputf("stdin has no line for %s (give one for each -, and that of --dsn first)", flag)
		}
	}
	dsn := clickhouse.DSN(text)
	if dsn == "" {
		return "", nil
	}
	if err := dsn.Check(); err != nil {
		return "", badInputf("%s: %w", flag, err)
	}
	if !unchecked {
		limits := clickhouse.OwnerLimits
		if flag == "--read-dsn" {
			limits = clickhouse.ViewerLimits
		}
		if _, err := serverVersion(ctx, dsn, limits); err != nil {
			return "", fmt.Errorf("%s was not stored: %w; --no-check stores it all the same", flag, err)
		}
	}
	return dsn, nil
}

func serverVersion(ctx context.Context, dsn clickhouse.DSN, limits clickhouse.Limits) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, clickhouse.ViewerLimits.Time)
	defer cancel()
	text, err := clickhouse.Print(ctx, dsn, clickhouse.Request{SQL: "SELECT version()"}, "TSV", limits)
	return strings.TrimSpace(string(text)), err
}

func (a *app) applyIndexSettings(ctx context.Context, s index.Settings) error {
	if err := s.Save(a.home.ClickHouse()); err != nil {
		return a.home.Explain(fmt.Errorf("store the ClickHouse settings: %w", err))
	}
	if s.WithEnvironment() != s {
		a.warnAll(index.DSNVariable + " or " + index.ReadDSNVariable + " is set here, and overrides what is stored")
	}
	config, err := a.index()
	if err == nil {
		err = index.Stop(ctx, config)
	}
	if err != nil {
		return err
	}
	a.shipChanges()
	return a.printIndexStatus(statusOf(s))
}

type indexStatus struct {
	// Server and Reader are DSNs without their passwords, or empty.
	Server        string `json:"server"`
	Reader        string `json:"reader"`
	RetentionDays uint16 `json:"retention_days"`
	// The rest is for status alone.
	Version string   `json:"version,omitempty"`
	Lag     *float64 `json:"lag_seconds,omitempty"`
	Error   string   `json:"error,omitempty"`
}

func statusOf(s index.Settings) indexStatus {
	status := indexStatus{RetentionDays: s.RetentionDays}
	if s.DSN != "" {
		status.Server = s.DSN.String()
	}
	if s.ReadDSN != "" {
		status.Reader = s.ReadDSN.String()
	}
	return status
}

func (a *app) printIndexStatus(s indexStatus) error {
	if a.json {
		return a.printJSON(s)
	}
	rows := [][]string{{"server", cmp.Or(s.Server, "none: the engine is embedded")}}
	if s.Server != "" {
		rows = append(rows, []string{"reader", cmp.Or(s.Reader, "none: SQL over HTTP is refused")})
	}
	retention := "for ever"
	if s.RetentionDays > 0 {
		retention = english.Plural(int(s.RetentionDays), "day", "")
	}
	if rows = append(rows, []string{"retention", retention}); s.Version != "" {
		rows = append(rows, []string{"version", s.Version})
	}
	if s.Lag != nil {
		rows = append(rows, []string{"lag", fmt.Sprintf("%.1f s", *s.Lag)})
	}
	if s.Error != "" {
		rows = append(rows, []string{"error", s.Error})
	}
	return a.printTable(rows)
}

func (a *app) clickhouseStatusCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:   "status",
		Short: "Show the settings, and store what is waiting; exit 1 if that fails",
		Args:  cobra.NoArgs,
		RunE: func(c *cobra.Command, _ []string) error {
			s, err1 := a.indexSettings()
			config, err2 := a.index()
			if err := cmp.Or(err1, err2); err != nil {
				return err
			}
			status := statusOf(s)
			_, err := index.Sync(c.Context(), config)
			if err == nil && s.DSN != "" {
				status.Version, err = serverVersion(c.Context(), cmp.Or(s.ReadDSN, s.DSN), clickhouse.OwnerLimits)
			}
			if lag, err := index.Lag(config); err == nil {
				status.Lag = new(lag.Seconds())
			}
			if err == nil {
				return a.printIndexStatus(status)
			}
			status.Error = a.home.Explain(err).Error()
			return cmp.Or[error](a.printIndexStatus(status), exitCode(exitFailed))
		},
	})
}

func (a *app) reindexCommand() *cobra.Command {
	var prune bool
	c := &cobra.Command{
		Use:   "reindex",
		Short: "Rebuild the tables from the evidence in this home",
		Long: "Rebuild the tables from the evidence in this home. On a server, the runs of other hosts are\n" +
			"never touched, and this host's runs whose evidence is gone stay unless --prune is given.",
		Args: cobra.NoArgs,
		RunE: func(c *cobra.Command, _ []string) error {
			if _, err := a.listRuns(c.Context()); err != nil {
				return err
			}
			config, err := a.index()
			if err != nil {
				return err
			}
			warnings := guarded(a.stderr)
			config.Warnings = warnings
			runs, err := index.Reindex(c.Context(), config, prune)
			if err := errors.Join(err, warnings.Close()); err != nil {
				return err
			} else if a.json {
				return a.printJSON(map[string]int{"runs": runs})
			}
			_, err = fmt.Fprintf(a.stdout, "Indexed %s anew.\n", english.Plural(runs, "run", ""))
			return err
		},
	}
	c.Flags().BoolVar(&prune, "prune", false, "also remove from the server this host's runs whose evidence is gone")
	return a.withJSON(c)
}

// holdUnshipped keeps gc from a run whose journal is all that there is of it.
func (a *app) holdUnshipped(ctx context.Context) func(id string) string {
	if settings, err := a.indexSettings(); err == nil && settings.DSN == "" {
		return nil
	}
	shipped := sync.OnceValue(func() []string {
		config, err := a.index()
		var ids []string
		if err == nil {
			ids, err = index.Sync(ctx, config)
		}
		if err != nil {
			fmt.Fprintln(a.stderr, "warning: no run is known to have reached ClickHouse, so none is removed without --unshipped:", event.Printable(err.Error()))
			return nil
		}
		slices.Sort(ids)
		return ids
	})
	return func(id string) string {
		if _, there := slices.BinarySearch(shipped(), id); there {
			return ""
		}
		return "it has not reached the ClickHouse server"
	}
}
