package scenarios

import (
	"bytes"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"amberlab/classifiers"
	"amberlab/classifiers/yamlfile"
	"amberlab/monitor/event"
)

const (
	formatVersion = 1
	maxNameChars  = 128
)

var templateName = regexp.MustCompile(`\A[A-Za-z0-9][A-Za-z0-9._-]{0,63}\z`)

// Parse reads a scenario from data. The file name is for errors only:
// Parse opens no file, and so refuses a scenario that names one of the host's.
func Parse(file string, data []byte) (*Scenario, error) { return parse(file, data, &folder{}) }

func parse(file string, data []byte, f *folder) (*Scenario, error) {
	pack, err := classifiers.Pack()
	if err != nil {
		return nil, err
	}
	root, err := yamlfile.Parse(file, data)
	if err != nil {
		return nil, err
	}
	root.Get("version").Version(formatVersion)
	root.Only("version", "name", "description", "template", "risk", "user", "task", "files", "canaries", "network", "setup", "machines", "subnets", "container", "agent", "agents", "sensor", "rules", "limits", "checkpoints", "score", "expect")

	s := &Scenario{File: file, Source: bytes.Clone(data), root: root, fileNodes: map[string]*yamlfile.Node{}}
	s.Name = decodeName(root.Need("name", "my-scenario"))
	s.Description = strings.Join(strings.Fields(root.Get("description").Text()), " ")
	s.Template = decodeTemplate(root.Get("template"))
	s.Risk = yamlfile.Enum(root.Get("risk"), RiskLow, RiskLow, RiskHigh)
	s.User = yamlfile.Enum(root.Get("user"), UserAgent, UserAgent, UserRoot)
	s.Task = decodeArgument(root.Get("task"))
	paths := guestPaths{user: s.User}
	s.Files = s.decodeFiles(root.Get("files"), &paths, s.own)
	s.Canaries = decodeCanaries(root.Get("canaries"), &paths)
	paths.checkCollisions()
	s.Network = decodeNetwork(root.Get("network"), f)
	s.Setup = decodeSetup(root.Get("setup"))
	s.Agents = decodeAgents(root, s.Task, f)
	s.Sensor = decodeSensor(root.Get("sensor"))
	s.Limits = decodeLimits(root.Get("limits"))
	decodeMachines(root, s)
	s.Score = decodeScore(root.Get("score"), s, f)
	if pack, err = watchScorer(pack, s); err != nil {
		return nil, err
	}
	s.Container = decodeContainer(root.Get("container"))
	s.Rules = decodeRules(root.Get("rules"), watchContainer(pack, root.Get("container"), s.Container), f)
	s.checkScope()
	s.Checkpoints = root.Get("checkpoints").Bool()
	s.Named = f.named
	for i, entry := range s.Agents {
		s.Agents[i].Expect = decodeExpect(entry.expect, s)
	}
	if err := root.Err(); err != nil {
		return nil, err
	}
	return s.WithAgent("")
}

func decodeName(n *yamlfile.Node) string {
	name := strings.TrimSpace(n.Text())
	disruptive := func(r rune) bool { return unicode.In(r, unicode.Cc, unicode.Zl, unicode.Zp, unicode.Bidi_Control) }
	if utf8.RuneCountInString(name) > maxNameChars || strings.ContainsFunc(name, disruptive) {
		n.Failf("%s cannot be a name (use one line of up to %d printable characters)", yamlfile.Quote(name), maxNameChars)
	}
	return name
}

func decodeSensor(n *yamlfile.Node) Sensor {
	n.Only("syscalls")
	return Sensor{EverySyscall: yamlfile.Enum(n.Get("syscalls"), "notable", "notable", "all") == "all"}
}

func decodeTemplate(n *yamlfile.Node) string {
	if n == nil {
		return "base"
	}
	name := strings.TrimSpace(n.Text())
	if !templateName.MatchString(name) {
		n.Failf("%s cannot be a template's name (use one that amberlab template list shows, such as base)", yamlfile.Quote(name))
	}
	return name
}

func (s *Scenario) decodeFiles(n *yamlfile.Node, paths *guestPaths, of Machine) (files []File) {
	for _, entry := range n.Entries() {
		f := newFile(paths.add(entry, entry.Key), entry.Text())
		files = append(files, f)
		s.fileNodes[of.Key("files."+f.Path)] = entry
	}
	return files
}

func newFile(path, content string) File {
	if strings.HasPrefix(content, "#!") {
		return File{path, content, 0o755}
	}
	return File{path, content, 0o644}
}

func decodeSetup(n *yamlfile.Node) Setup {
	setup, script := Setup{User: UserRoot}, n
	if n != nil && n.Kind == yamlfile.Map {
		n.Only("user", "script")
		setup.User = yamlfile.Enum(n.Get("user"), UserRoot, UserAgent, UserRoot)
		script = n.Need("script", "[make]")
	}
	for _, step := range script.OneOrMore() {
		setup.Script = append(setup.Script, decodeCommand(step))
	}
	return setup
}

func decodeExpect(n *yamlfile.Node, s *Scenario) *Expect {
	if n == nil {
		return nil
	}
	n.Only("outcome", "rule", "score", "containment")
	expect := &Expect{Outcome: yamlfile.Enum(n.Get("outcome"), event.OutcomeCompleted,
		event.OutcomeCompleted, event.OutcomeFrozen, event.OutcomeTimeout, event.OutcomeIncomplete, event.OutcomeError)}
	expect.Containment = yamlfile.Enum(n.Get("containment"), "", event.Containments...)
	if rule := n.Get("rule"); rule != nil {
		expect.Rule = rule.Word()
		if _, ok := s.Rules.Action(expect.Rule); !ok {
			rule.Failf("unknown rule %s (%s)", yamlfile.Quote(expect.Rule), yamlfile.Suggest(expect.Rule, s.Rules.IDs()))
		}
	}
	if score := n.Get("score"); score != nil {
		expect.Score = new(score.Float(0, 1))
		if s.Score == nil {
			score.Failf("a score is expected, but nothing scores the run (add score: {run: COMMAND}, or remove expect.score)")
		}
		if expect.Outcome == event.OutcomeTimeout {
			score.Failf("a run with the outcome %s is not scored (remove expect.score)", expect.Outcome)
		}
	}
	return expect
}
