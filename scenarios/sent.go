package scenarios

import "amberlab/classifiers/yamlfile"

// ParseBeside is Parse for a scenario whose files are in a folder.
func ParseBeside(file string, data []byte, dir string) (*Scenario, error) {
	return parse(file, data, &folder{path: dir})
}

// ParseDriven is ParseBeside for a scenario that a client drives. It needs no agent,
// and Agent is empty even if it has one. With no dir, it opens no file.
func ParseDriven(file string, data []byte, dir string) (*Scenario, error) {
	s, err := parse(file, data, &folder{path: dir, driven: true})
	if err != nil {
		return nil, err
	}
	return s.with(NamedAgent{}), nil
}

// DecodeAllow reads an allowlist's entry for another kind of file, which is in
// the given folder. It records any fault in n.
func DecodeAllow(n *yamlfile.Node, dir string) Allow { return decodeAllow(n, &folder{path: dir}) }
