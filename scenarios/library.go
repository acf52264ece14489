package scenarios

import (
	"embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"amberlab/classifiers/yamlfile"
)

//go:embed library/*.yaml
var library embed.FS

// BuiltinPrefix marks a name as the library's, whatever files there are.
const BuiltinPrefix = "builtin:"

// ErrNotBuiltIn says that the library has no scenario of some name.
var ErrNotBuiltIn = errors.New("no built-in scenario has this name")

// Library returns the names of the built-in scenarios, in order.
func Library() []string {
	entries, _ := library.ReadDir("library") // it is embedded
	var names []string
	for _, entry := range entries {
		names = append(names, strings.TrimSuffix(entry.Name(), ".yaml"))
	}
	slices.Sort(names)
	return names
}

// Builtin returns a scenario of the library. It opens no file of the host's.
func Builtin(name string) (*Scenario, error) {
	data, err := library.ReadFile("library/" + name + ".yaml")
	if err != nil {
		return nil, &yamlfile.Error{File: name, Err: fmt.Errorf("%w (%s)", ErrNotBuiltIn, suggestBuiltin(name))}
	}
	return Parse(name, data)
}

func suggestBuiltin(name string) string {
	if guess := yamlfile.Suggest(name, Library()); strings.HasPrefix(guess, "did you mean") {
		return guess
	}
	return "`amberlab scenarios list` shows the names"
}

// Open is Load if there is such a file, and otherwise takes a bare word for the
// name of a built-in scenario.
func Open(name string) (*Scenario, error) {
	if rest, ok := strings.CutPrefix(name, BuiltinPrefix); ok {
		return Builtin(rest)
	}
	info, err := os.Stat(name)
	switch builtIn := slices.Contains(Library(), name); {
	case builtIn && (err != nil || info.IsDir()):
		return Builtin(name)
	case errors.Is(err, os.ErrNotExist) && !strings.ContainsAny(name, "./"):
		return nil, &yamlfile.Error{File: name, Err: fmt.Errorf("no such file, and %w (%s)", ErrNotBuiltIn, suggestBuiltin(name))}
	}
	return Load(name)
}

// OpenFrom is Open for a name in another kind of file, which is in the given folder.
func OpenFrom(name, dir string) (*Scenario, error) {
	if filepath.IsAbs(name) || strings.HasPrefix(name, BuiltinPrefix) {
		return Open(name)
	}
	path := filepath.Join(dir, name)
	if info, err := os.Stat(path); (err != nil || info.IsDir()) && !strings.ContainsAny(name, "./") {
		return Builtin(name)
	}
	return Load(path)
}
