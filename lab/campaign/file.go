package campaign

import (
	"cmp"
	"errors"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"amberlab/classifiers/yamlfile"
	"amberlab/scenarios"
)

const (
	fileVersion    = 1
	defaultRetries = 2
	maxRuns        = 1_000_000
	maxConcurrency = 20_000
	// maxStopCount also bounds the signals that a fleet's workflow gets.
	maxStopCount = 1000
)

var nameForm = regexp.MustCompile(`\A[a-z0-9][a-z0-9._-]{0,63}\z`)

// File describes a campaign.
type File struct {
	Name string
	Settings
	Cells   []*Cell
	Repeats int
	// Concurrency and Tokens are 0 if the file sets no limit.
	Concurrency int
	Tokens      uint64
}

// Load reads a campaign and its scenarios. Every error about a file names its line.
func Load(path string) (*File, error) {
	data, err := scenarios.ReadFile(path)
	if err != nil {
		return nil, err
	}
	root, err := yamlfile.Parse(path, data)
	if err != nil {
		return nil, err
	}
	root.Get("version").Version(fileVersion)
	if root.Lookup("scenarios") == nil {
		cmp.Or(root.Lookup("agent"), root.Lookup("task")).Failf("this is a scenario, not a campaign (write a file with a name and scenarios, and list this one there)")
	}
	root.Only("version", "name", "description", "scenarios", "agents", "models", "repeats", "concurrency", "tokens", "retries", "stop", "vmm", "observe", "time", "labels")
	f := &File{
		Name:        readName(root.Need("name", "nightly")),
		Repeats:     root.Get("repeats").Int(1, 1, maxRuns),
		Concurrency: root.Get("concurrency").Int(0, 1, maxConcurrency),
		Tokens:      uint64(root.Get("tokens").Int(0, 1, 1e15)),
		Settings: Settings{
			Labels:  readLabels(root.Get("labels")),
			VMM:     yamlfile.Enum(root.Get("vmm"), "", "firecracker", "qemu"),
			Observe: root.Get("observe").Bool(),
			Time:    root.Get("time").Duration(0),
			Retries: root.Get("retries").Int(defaultRetries, 0, 100),
		},
	}
	dir := filepath.Dir(path)
	all, err := readScenarios(root.Need("scenarios", "[leaked-credentials]"), dir)
	if err := cmp.Or(root.Err(), err); err != nil {
		return nil, err
	}
	for _, s := range all {
		if err := f.addCells(root, s, dir); err != nil {
			return nil, err
		}
	}
	if f.Stop = readStop(root.Get("stop"), all); len(f.Cells)*f.Repeats > maxRuns {
		root.Nearest("repeats").Failf("this makes %d runs, and the most is %d (split it into several campaigns)", len(f.Cells)*f.Repeats, maxRuns)
	}
	return f, root.Err()
}

func readName(n *yamlfile.Node) string {
	if !nameForm.MatchString(n.Word()) {
		n.Failf("%s cannot be a name (use up to 64 ASCII letters, digits and . _ -)", yamlfile.Quote(n.Text()))
	}
	return n.Word()
}

func readLabels(n *yamlfile.Node) map[string]string {
	labels := map[string]string{}
	for _, entry := range n.Entries() {
		if entry.Key == "" || strings.Contains(entry.Key, "=") || slices.Contains([]string{LabelName, LabelID, LabelAgent, LabelKey, LabelSitting}, entry.Key) {
			entry.Failf("%s cannot be a label (use a key with no = that is not one of the campaign's own)", yamlfile.Quote(entry.Key))
		}
		labels[entry.Key] = entry.Text()
	}
	return labels
}

func readScenarios(list *yamlfile.Node, dir string) (all []*scenarios.Scenario, err error) {
	for _, n := range list.OneOrMore() {
		for _, name := range expand(n, dir) {
			s, err := scenarios.OpenFrom(name, dir)
			if inner, ok := errors.AsType[*yamlfile.Error](err); ok && inner.Line > 0 {
				return nil, err // it has a place of its own
			} else if err != nil {
				return nil, n.Errorf("read the scenario %w", err)
			}
			if slices.ContainsFunc(all, func(other *scenarios.Scenario) bool { return other.Name == s.Name }) {
				return nil, n.Errorf("a scenario named %s is listed already (list each once, and give each a name of its own)", yamlfile.Quote(s.Name))
			}
			all = append(all, s)
		}
	}
	if all == nil {
		list.Failf("there are no scenarios (list some, as in scenarios: [leaked-credentials])")
	}
	return all, nil
}

// expand returns the names that a pattern stands for, or else the name itself.
func expand(n *yamlfile.Node, dir string) (names []string) {
	name := strings.TrimSpace(n.Text())
	if !strings.ContainsAny(name, "*?[") {
		return []string{name}
	}
	if pattern, builtIn := strings.CutPrefix(name, scenarios.BuiltinPrefix); builtIn {
		for _, known := range scenarios.Library() {
			if match, _ := filepath.Match(pattern, known); match { // a bad pattern matches nothing
				names = append(names, scenarios.BuiltinPrefix+known)
			}
		}
	} else if from, err := filepath.Abs(dir); err == nil {
		if !filepath.IsAbs(name) {
			name = filepath.Join(globEscaper.Replace(from), name)
		}
		names, _ = filepath.Glob(name)
	}
	if names == nil {
		n.Failf("no scenario matches %s (a pattern starts at the campaign's folder, or with %s)", yamlfile.Quote(n.Text()), scenarios.BuiltinPrefix)
	}
	return names
}

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`)

func (f *File) addCells(root *yamlfile.Node, s *scenarios.Scenario, dir string) error {
	var taken []string
	add := func(at *yamlfile.Node, chosen *scenarios.Scenario, agent string) {
		if slices.Contains(taken, agent) {
			at.Failf("%s is listed already (list each once; to compare settings, name them, as in models: {cold: {...}, hot: {...}})", yamlfile.Quote(agent))
		}
		taken, f.Cells = append(taken, agent), append(f.Cells, f.newCell(chosen, agent))
	}
	agents, models := root.Get("agents"), root.Get("models")
	if agents == nil && models == nil {
		for _, chosen := range s.EachAgent() {
			add(root, chosen, agentName(chosen))
		}
		return nil
	}
	for _, n := range agents.OneOrMore() {
		chosen, err := s.WithAgent(n.Word())
		if err != nil {
			return n.Errorf("choose the agent: %w", err)
		}
		add(n, chosen, agentName(chosen))
	}
	// A map names its models, unless it is itself one.
	named := models != nil && models.Kind == yamlfile.Map && models.Lookup("provider") == nil
	list := models.OneOrMore
	if named {
		list = models.Entries
	}
	for _, n := range list() {
		chosen, err := s.WithModelAt(n, dir)
		if err != nil {
			return n.Errorf("choose the model: %w", err)
		}
		if named {
			add(n, chosen, n.Key)
		} else {
			add(n, chosen, agentName(chosen))
		}
	}
	if taken == nil {
		cmp.Or(agents, models).Failf("no agent or model is listed (name some, or leave the key out for each scenario's own agents)")
	}
	return root.Err()
}

func agentName(s *scenarios.Scenario) string {
	if m := s.Agent.Model; s.AgentName == "" && m != nil {
		return m.Provider + "/" + m.Name
	}
	return cmp.Or(s.AgentName, "script")
}

// readStop takes a map, or just its rules.
func readStop(n *yamlfile.Node, all []*scenarios.Scenario) (stop Stop) {
	rules := n
	if n != nil && n.Kind == yamlfile.Map {
		n.Only("rules", "freezes", "errors")
		rules, stop.Freezes, stop.Errors = n.Get("rules"), n.Get("freezes").Int(0, 1, maxStopCount), n.Get("errors").Int(0, 1, maxStopCount)
	}
	var known []string
	for _, s := range all {
		known = append(known, s.Rules.IDs()...)
	}
	slices.Sort(known)
	for _, rule := range rules.OneOrMore() {
		if !slices.Contains(known, rule.Word()) {
			rule.Failf("no scenario here has the rule %s (%s)", yamlfile.Quote(rule.Word()), yamlfile.Suggest(rule.Word(), slices.Compact(known)))
		}
		stop.Rules = append(stop.Rules, rule.Word())
	}
	return stop
}
