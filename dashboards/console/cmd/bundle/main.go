// Command bundle builds the console from src into dist/app. It needs no Node:
// esbuild is a Go library, and the packages come from the lock file.
//
// Its argument is the console's folder.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"

	"github.com/evanw/esbuild/pkg/api"
)

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: bundle FOLDER")
		os.Exit(2)
	}
	if err := run(os.Args[1]); errors.Is(err, errNoSource) {
		// All else in the lab works without it.
		fmt.Fprintln(os.Stderr, "the web console is left out:", errNoSource)
	} else if err != nil {
		fmt.Fprintln(os.Stderr, "build the console:", err)
		os.Exit(1)
	}
}

func run(dir string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	packages, err := readLock(filepath.Join(dir, "package-lock.json"))
	if err != nil {
		return err
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		cache = filepath.Join(dir, "node_modules", ".cache")
	}
	root, err := install(ctx, filepath.Join(cache, "amberlab", "console"), packages, hostSource())
	if err != nil {
		return err
	}
	files, err := bundle(dir, root)
	if err != nil {
		return err
	}
	if files["licenses.txt"], err = licenses(root, packages); err != nil {
		return err
	}
	return write(filepath.Join(dir, "dist", "app"), files)
}

// page is what make takes as the sign that the build is whole.
const page = "index.html"

// bundle returns the site's files by name. root holds node_modules.
func bundle(dir, root string) (map[string][]byte, error) {
	result := api.Build(api.BuildOptions{
		AbsWorkingDir: dir,
		EntryPoints:   []string{"src/main.tsx", "src/" + page, "src/icon.svg"},
		Outdir:        "dist/app",
		PublicPath:    "/assets",
		Loader:        map[string]api.Loader{".html": api.LoaderCopy, ".svg": api.LoaderCopy, ".woff2": api.LoaderFile},
		Bundle:        true, Splitting: true, Format: api.FormatESModule, Target: api.ES2022,
		MinifyWhitespace: true, MinifySyntax: true, MinifyIdentifiers: true,
		Plugins: []api.Plugin{resolveIn(root)},
	})
	if problems := slices.Concat(result.Errors, result.Warnings); len(problems) > 0 {
		return nil, errors.New("\n" + strings.Join(api.FormatMessages(problems, api.FormatMessagesOptions{}), ""))
	}
	files := map[string][]byte{}
	for _, file := range result.OutputFiles {
		files[filepath.Base(file.Path)] = file.Contents
	}
	return files, nil
}

// resolveIn keeps the build to the checked packages, whatever is in the
// console's own node_modules.
func resolveIn(root string) api.Plugin {
	return api.Plugin{Name: "locked", Setup: func(build api.PluginBuild) {
		build.OnResolve(api.OnResolveOptions{Filter: `^[@a-z]`}, func(args api.OnResolveArgs) (api.OnResolveResult, error) {
			if args.ResolveDir == root || args.Kind == api.ResolveEntryPoint {
				return api.OnResolveResult{}, nil
			}
			found := build.Resolve(args.Path, api.ResolveOptions{ResolveDir: root, Kind: args.Kind})
			return api.OnResolveResult{Path: found.Path, Errors: found.Errors}, nil
		})
	}}
}

// licenses gathers the notices that must travel with the packages' code and fonts.
func licenses(root string, packages []locked) ([]byte, error) {
	var text []byte
	for _, p := range packages {
		notice, err := os.ReadFile(filepath.Join(root, p.Folder, "LICENSE"))
		if err != nil {
			return nil, err
		}
		text = fmt.Appendf(text, "== %s ==\n\n%s\n\n", p.spec(), notice)
	}
	return text, nil
}

func write(out string, files map[string][]byte) error {
	if err := errors.Join(os.RemoveAll(out), os.MkdirAll(out, 0o755)); err != nil {
		return err
	}
	for name, content := range files {
		if name == page {
			continue
		}
		if err := os.WriteFile(filepath.Join(out, name), content, 0o644); err != nil {
			return err
		}
	}
	return os.WriteFile(filepath.Join(out, page), files[page], 0o644)
}
