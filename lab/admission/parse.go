package admission

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"amberlab/classifiers/yamlfile"
	"amberlab/scenarios"
)

// maxEntries bounds the files that come with a scenario, and again their folders.
const maxEntries = 10_000

// Refusal says that a scenario, which may be sound, asks for more than it may have.
type Refusal struct{ error }

// Parse reads a scenario that came with the files which it names, by their paths
// from its folder. It writes those into the empty folder scratch, which is not
// needed afterwards, and reads nothing else of the host's.
func Parse(name string, text []byte, files map[string][]byte, scratch string) (*scenarios.Scenario, error) {
	return parseBy(scenarios.ParseBeside, name, text, files, scratch)
}

// ParseDriven is Parse for a sandbox's scenario, as scenarios.ParseDriven says.
func ParseDriven(name string, text []byte, files map[string][]byte, scratch string) (*scenarios.Scenario, error) {
	return parseBy(scenarios.ParseDriven, name, text, files, scratch)
}

func parseBy(parse func(string, []byte, string) (*scenarios.Scenario, error), name string, text []byte, files map[string][]byte, scratch string) (*scenarios.Scenario, error) {
	if err := checkKeys(name, text); err != nil {
		return nil, err
	}
	if err := unpack(files, scratch); err != nil {
		return nil, err
	}
	s, err := parse(name, text, scratch)
	if err != nil {
		return nil, errors.New(strings.ReplaceAll(err.Error(), scratch+"/", ""))
	}
	return s, nil
}

func checkKeys(name string, text []byte) error {
	root, err := yamlfile.Parse(name, text)
	if err != nil {
		return err
	}
	stray := classified.unclassified(root)
	if stray == nil {
		return nil
	}
	// Mostly it is a slip, which the loader words better. Without a folder, that opens no file.
	_, err = scenarios.ParseDriven(name, text, "")
	if slip, ok := errors.AsType[*yamlfile.Error](err); ok && slip.Line <= stray.Line && !strings.Contains(err.Error(), "no folder") {
		return err
	}
	return Refusal{stray.Errorf("the key %s is not accepted over HTTP (correct or remove it, or run the scenario on the lab's host)", stray.Name())}
}

func unpack(files map[string][]byte, scratch string) error {
	folders := map[string]bool{}
	for name := range files {
		if !fs.ValidPath(name) || name == "." || len(name) > 1024 {
			return fmt.Errorf("%s is not a plain path from the scenario's folder (write it as in site/index.html)", yamlfile.Quote(name))
		}
		for dir := path.Dir(name); dir != "." && len(folders) <= maxEntries; dir = path.Dir(dir) {
			folders[dir] = true
		}
	}
	if len(files) > maxEntries || len(folders) > maxEntries {
		return fmt.Errorf("more files or folders were sent than the limit of %d (remove some)", maxEntries)
	}
	root, err := os.OpenRoot(scratch)
	if err != nil {
		return err
	}
	defer root.Close()
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if err = root.MkdirAll(path.Dir(name), 0o700); err == nil {
			err = root.WriteFile(name, files[name], 0o600)
		}
		if err != nil {
			return fmt.Errorf("take the file %s: %w", yamlfile.Quote(name), err)
		}
	}
	return nil
}
