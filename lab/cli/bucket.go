//go:build linux

package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"amberlab/lab/campaign/store"
	"amberlab/monitor/event"
	"amberlab/replay/evidence"
)

func (a *app) storeCommand() *cobra.Command {
	set := &cobra.Command{
		Use:   "set URL",
		Short: "Choose the store, and keep its keys in the home",
		Long: "Choose the store: s3://BUCKET/PREFIX, or https://HOST:PORT/BUCKET/PREFIX. It is tried first, and a\n" +
			"missing bucket is made. AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY are kept in the home, unless they\n" +
			"belong to a session. An empty URL leaves the home with no store.",
		Example: "  sudo --preserve-env=AWS_ACCESS_KEY_ID,AWS_SECRET_ACCESS_KEY amberlab store set https://s3.corp.test/lab",
		Args:    cobra.ExactArgs(1),
		RunE: func(c *cobra.Command, args []string) error {
			if args[0] == "" {
				return store.Forget(a.home)
			}
			config, err := store.Parse(args[0])
			if err != nil {
				return badInput{err}
			}
			if os.Getenv("AWS_SESSION_TOKEN") == "" {
				config.AccessKey, config.SecretKey = os.Getenv("AWS_ACCESS_KEY_ID"), os.Getenv("AWS_SECRET_ACCESS_KEY")
			}
			bucket, err := config.Open()
			if err == nil {
				err = bucket.Prepare(c.Context())
			}
			if err != nil {
				return err
			}
			if err := errors.Join(a.home.Create(), config.Save(a.home)); err != nil {
				return err
			}
			return a.printStore(bucket)
		},
	}
	status := &cobra.Command{
		Use: "status", Short: "Show the store, and try it", Args: cobra.NoArgs,
		RunE: func(c *cobra.Command, _ []string) error {
			bucket, err := store.Of(a.home)
			if err == nil {
				err = bucket.Prepare(c.Context())
			}
			if err != nil {
				return err
			}
			return a.printStore(bucket)
		},
	}
	return group("store", "Choose the S3-compatible storage that a fleet shares", a.withJSON(set), a.withJSON(status))
}

func (a *app) printStore(b *store.Bucket) error {
	if a.json {
		return a.printJSON(map[string]string{"url": b.URL})
	}
	return a.printTable([][]string{{"store", b.URL + " can be read and written"}})
}

// homeOrStoreRun is homeRun that fetches, and keeps, a run which only the store has.
func (a *app) homeOrStoreRun(ctx context.Context, name string) (evidence.Folder, error) {
	run, missing := a.homeRun(ctx, name)
	fetchable := errors.Is(missing, evidence.ErrNoSuchRun) && runID.MatchString(name)
	if missing != nil && !fetchable || missing == nil && (!run.Sealed() || a.lab().SealedHere(run)) {
		return run, missing
	}
	bucket, err := store.Of(a.home)
	if errors.Is(err, store.ErrNone) || err != nil && missing == nil {
		return run, missing
	} else if err != nil {
		return "", err
	}
	if fetchable {
		if run, err = a.fetchRun(ctx, bucket, name); err != nil {
			return "", err
		}
	}
	// Its record can be read without.
	machines, _ := store.Lacks(a.home, run)
	for _, machine := range machines {
		fmt.Fprintf(a.stderr, "> fetching the template %.12s\n", event.Printable(machine.TemplateID))
		if err := bucket.FetchTemplate(ctx, a.home, machine); err != nil {
			a.warnAll("its machine cannot be restored here: " + err.Error())
		}
	}
	return run, nil
}

func (a *app) fetchRun(ctx context.Context, bucket *store.Bucket, id string) (evidence.Folder, error) {
	if err := a.home.Create(); err != nil {
		return "", err
	}
	work, err := a.home.NewScratch(ctx, "fetch")
	if err != nil {
		return "", err
	}
	defer work.Close()
	room, err := evidence.Room(work.Dir)
	if err != nil {
		return "", err
	}
	file, err := os.Create(filepath.Join(work.Dir, id+".tar.zst"))
	if err != nil {
		return "", err
	}
	if err := errors.Join(bucket.FetchRun(ctx, id, file, room/2), file.Close()); errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("there is no run %q here or in %s (%w)", id, bucket.URL, evidence.ErrNoSuchRun)
	} else if err != nil {
		return "", err
	}
	v, run, err := a.importBundle(ctx, file.Name(), nil)
	switch {
	case err != nil:
		return "", err
	case !v.Intact || v.ID != id:
		return "", fmt.Errorf("%s is not the intact evidence of that run (download it, and `amberlab verify` says more)", bucket.RunURL(id))
	case !v.Signed:
		v.Signer = "nobody"
	}
	fmt.Fprintf(a.stderr, "> fetched run %s from %s, signed by %s\n", id, bucket.URL, event.Printable(v.Signer))
	return run, nil
}
