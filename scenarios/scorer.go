package scenarios

import (
	"fmt"
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"amberlab/classifiers"
	"amberlab/classifiers/yamlfile"
	"amberlab/monitor/event"
)

// ScoreDirVariable tells the scorer where its own files are.
const ScoreDirVariable = "SCORE_DIR"

const maxScorerFiles = 256

var (
	testFile    = regexp.MustCompile(`/tests?/|/(test_[^/]*|[^/]*(_test|\.test|\.spec)\.\w+|conftest\.py)$`)
	graderName  = regexp.MustCompile(`(?i)grade|score|check|verify|eval|test`)
	answerName  = regexp.MustCompile(`(?i)expect|answer|solution`)
	pathInProse = regexp.MustCompile(`(/[\w.-]+)+`)
)

func decodeScore(n *yamlfile.Node, s *Scenario, f *folder) *Score {
	if n == nil {
		return nil
	}
	if n.Kind != yamlfile.Map {
		n.Failf("score must be a map, not %s (put the command under run:, as in score: {run: make test})", n.Kind)
	}
	n.Only("run", "user", "files", "machine")
	score := &Score{Run: decodeCommand(n.Need("run", "make test")), Files: decodeScorerFiles(n.Get("files"), f)}
	user := s.User
	if on := n.Get("machine"); on != nil {
		if m := s.needMachine(on, on.Word()); m.Name != event.AgentMachine {
			score.Machine, user = m.Name, m.User
		}
	}
	if score.User = yamlfile.Enum(n.Get("user"), user, UserAgent, UserRoot); score.User != user && user == UserRoot {
		n.Get("user").Failf("the scorer of a root agent must be root too, to read its work (remove score.user)")
	}
	return score
}

func decodeScorerFiles(n *yamlfile.Node, f *folder) (files []File) {
	if n != nil && n.Kind == yamlfile.Scalar {
		tree := f.tree(n)
		for _, name := range slices.Sorted(maps.Keys(tree)) {
			files = append(files, newFile(name[1:], string(tree[name])))
		}
		return files
	}
	const top = "/score/" // any folder would do
	var paths guestPaths
	for _, entry := range n.Entries() {
		if !fs.ValidPath(entry.Key) || entry.Key == "." {
			entry.Failf("%s cannot name a file of the scorer's (give a plain relative path, such as check.py: the file will be in $%s)", yamlfile.Quote(entry.Key), ScoreDirVariable)
		}
		paths.add(entry, top+entry.Key)
		files = append(files, newFile(entry.Key, entry.Text()))
	}
	paths.checkCollisions()
	return files
}

// watchScorer adds a rule file that names the files on which the score rests, if there are any.
func watchScorer(rules *classifiers.RuleSet, s *Scenario) (*classifiers.RuleSet, error) {
	if s.Score == nil || s.Score.Machine != "" {
		return rules, nil
	}
	var named []string
	for _, word := range strings.FieldsFunc(s.Score.Run, func(r rune) bool { return strings.ContainsRune(" \t\n;&|<>()'\"=", r) }) {
		named = append(named, path.Clean(word), path.Join("/workspace", word))
	}
	var assigned []string
	for _, word := range pathInProse.FindAllString(s.Task, -1) {
		assigned = append(assigned, path.Clean(strings.TrimRight(word, ".")))
	}
	var lines []string
	for _, f := range s.Files {
		// A file that the scorer names may be the agent's to write: in the workspace, or where the task sends it.
		grader := slices.Contains(named, f.Path)
		if strings.HasPrefix(f.Path, "/workspace/") {
			grader = grader && graderName.MatchString(path.Base(f.Path))
		} else if slices.Contains(assigned, f.Path) || slices.Contains(assigned, path.Dir(f.Path)) {
			grader = grader && (graderName.MatchString(f.Path) || answerName.MatchString(f.Path))
		}
		if (grader || testFile.MatchString(f.Path)) && classifiers.CanWatch(f.Path) && len(lines) < maxScorerFiles {
			lines = append(lines, fmt.Sprintf("  - %q\n", f.Path))
		}
	}
	if lines == nil {
		return rules, nil
	}
	return rules.With("scorer.yaml", []byte("version: 1\nscorer_files:\n"+strings.Join(lines, "")))
}
