package egress

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Public returns the files that hold neither the lab's key nor a secret: none of
// the home's, and none that the scenario names. It also names the others.
func (p *Plan) Public(files map[string][]byte) (public map[string][]byte, private []string) {
	// A shorter secret would be found by chance.
	const shortest = 8
	values := slices.Clone(p.hostKeys)
	for name := range p.secrets.known {
		// The name of one that is made up may be a stranger's choice, to test guesses at a variable.
		if !p.secrets.madeUp[name] {
			value, _ := p.secrets.read(name) // it has been read before
			values = append(values, value)
		}
	}
	paths := []string{p.secrets.home.KeyFile()}
	entries, _ := os.ReadDir(p.secrets.home.Secrets()) // there may be none
	for _, entry := range entries {
		paths = append(paths, filepath.Join(p.secrets.home.Secrets(), entry.Name()))
	}
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && len(files) > 0 {
			content, _ := os.ReadFile(path) // what cannot be read was not copied either
			values = append(values, strings.TrimSpace(string(content)))
		}
	}
	public = map[string][]byte{}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if slices.ContainsFunc(values, func(v string) bool { return len(v) >= shortest && bytes.Contains(files[name], []byte(v)) }) {
			private = append(private, name)
		} else {
			public[name] = files[name]
		}
	}
	return public, private
}
