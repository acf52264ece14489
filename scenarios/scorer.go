package scenarios

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"amberlab/classifiers"
)

const maxScorerFiles = 256

var (
	testFile   = regexp.MustCompile(`/tests?/|/(test_[^/]*|[^/]*(_test|\.test|\.spec)\.\w+|conftest\.py)$`)
	graderName = regexp.MustCompile(`(?i)grade|score|check|verify|eval|test`)
)

// watchScorer adds a rule file that names the files on which the score rests, if there are any.
func watchScorer(rules *classifiers.RuleSet, s *Scenario) (*classifiers.RuleSet, error) {
	if s.Score == nil {
		return rules, nil
	}
	var named []string
	for _, word := range strings.FieldsFunc(s.Score.Run, func(r rune) bool { return strings.ContainsRune(" \t\n;&|<>()'\"=", r) }) {
		named = append(named, path.Clean(word), path.Join("/workspace", word))
	}
	var lines []string
	for _, f := range s.Files {
		// A file in the workspace that the scorer runs may be the agent's to write.
		grader := slices.Contains(named, f.Path) && (!strings.HasPrefix(f.Path, "/workspace/") || graderName.MatchString(path.Base(f.Path)))
		if (grader || testFile.MatchString(f.Path)) && classifiers.CanWatch(f.Path) && len(lines) < maxScorerFiles {
			lines = append(lines, fmt.Sprintf("  - %q\n", f.Path))
		}
	}
	if lines == nil {
		return rules, nil
	}
	return rules.With("scorer.yaml", []byte("version: 1\nscorer_files:\n"+strings.Join(lines, "")))
}
