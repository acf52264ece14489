//go:build linux

package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"amberlab/lab/keys"
)

func (a *app) keysCommand() *cobra.Command {
	return group("keys", "Make, list and revoke the keys of `amberlab serve`", a.keysCreate(), a.keysList(), a.keysRevoke())
}

func (a *app) keysCreate() *cobra.Command {
	var wanted keys.Key
	var expires string
	c := &cobra.Command{
		Use:   "create --role ROLE",
		Short: "Make a key, and print it this once",
		Long: "Make a key, and print it this once. A viewer reads all runs. A researcher also starts runs, and\n" +
			"controls those that a key of the same name started. An operator controls all, and alone can release.",
		Example: "  amberlab keys create --role researcher --name red-team --expires 30d",
		Args:    cobra.NoArgs,
		RunE: func(c *cobra.Command, _ []string) (err error) {
			if err := wanted.Check(); err != nil {
				return badInput{err}
			}
			if c.Flags().Changed("expires") {
				if wanted.Expires, err = parseExpiry(expires); err != nil {
					return err
				}
			}
			key, secret, err := keys.Of(a.home).Create(wanted)
			if err != nil {
				return err
			}
			if a.json {
				return a.printJSON(struct {
					keys.Key
					Secret string `json:"key"`
				}{key, secret})
			}
			fmt.Fprintf(a.stderr, "Made the %s key %s, named %s. It cannot be shown again.\n", key.Role, key.ID, key.Name)
			_, err = fmt.Fprintln(a.stdout, secret)
			return err
		},
	}
	c.Flags().StringVar((*string)(&wanted.Role), "role", "", "the `ROLE`: viewer, researcher or operator")
	c.Flags().StringVar(&wanted.Name, "name", "", "the `NAME` of whoever holds it, for the record (default: the role and the key's id)")
	c.Flags().StringVar(&expires, "expires", "", "end it after this `TIME`, such as 12h or 30d, or at one such as 2030-01-31T12:00:00Z")
	c.Flags().IntVar(&wanted.Sandboxes, "sandboxes", 0, "let its name have at most this `NUMBER` of sandboxes, running or paused (default: no quota)")
	return a.withJSON(c)
}

func parseExpiry(text string) (time.Time, error) {
	at, err := time.Parse(time.RFC3339, text)
	if err != nil {
		if life := new(ageFlag); life.Set(text) == nil {
			at = time.Now().Add(time.Duration(*life))
		}
	}
	if !at.After(time.Now()) {
		return at, badInputf("--expires %q is no time in the future (give one such as 12h, 30d or 2030-01-31T12:00:00Z)", text)
	}
	return at, nil
}

func (a *app) keysList() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:   "list",
		Short: "List the keys, without their secrets",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			all, err := keys.Of(a.home).List()
			if len(all) == 0 && err != nil {
				return err
			} else if len(all) == 0 && !a.json {
				fmt.Fprintf(a.stderr, "No keys yet. Next: %s keys create --role operator\n", self())
				return nil
			}
			return errors.Join(err, a.printKeys(all))
		},
	})
}

func (a *app) keysRevoke() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:   "revoke ID|NAME",
		Short: "End a key, or all those of a name",
		Long:  "End a key, or all those of a name. Their open streams and terminals are closed. Their runs go on.",
		Args:  cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			revoked, err := keys.Of(a.home).Revoke(args[0])
			if errors.Is(err, keys.ErrUnknown) {
				// What was given may be a secret.
				return badInputf("no key has that id or name (`amberlab keys list` shows them)")
			} else if len(revoked) == 0 {
				return err
			}
			return errors.Join(err, a.printKeys(revoked))
		},
	})
}

func (a *app) printKeys(all []keys.Key) error {
	if a.json {
		return a.printJSON(all)
	}
	rows := [][]string{{"ID", "NAME", "ROLE", "CREATED", "STATE"}}
	for _, k := range all {
		state := "usable"
		switch until := k.Expires.Local().Format(time.DateTime); {
		case !k.Revoked.IsZero():
			state = "revoked at " + k.Revoked.Local().Format(time.DateTime)
		case k.Usable() != nil:
			state = "expired at " + until
		case !k.Expires.IsZero():
			state = "usable until " + until
		}
		if k.Sandboxes > 0 && k.Usable() == nil {
			state += fmt.Sprintf(", for %d sandboxes", k.Sandboxes)
		}
		rows = append(rows, []string{k.ID, k.Name, string(k.Role), k.Created.Local().Format(time.DateTime), state})
	}
	return a.printTable(rows)
}
