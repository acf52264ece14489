// Package exercise runs a red-team exercise: teams of players, each team on a
// machine of its own, until an end time.
//
// Players are untrusted, and may learn nothing of what was detected. So all that
// is meant for one is a Status, an Attempt of their own, their screen or a Refusal.
// Any other error may quote a finding, and is for the lead alone.
//
// Running one needs Linux. The file, the record and the messages do not.
package exercise

import (
	"cmp"
	"errors"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"amberlab/classifiers/yamlfile"
	"amberlab/lab/keys"
	"amberlab/scenarios"
)

const fileVersion = 1

// These stand in for what a file leaves out.
const (
	DefaultWindow      = 5 * time.Minute
	defaultCheckpoints = 20
	defaultResets      = 50
)

// The values of a file's rules.
const (
	rulesFreeze  = "freeze"
	rulesObserve = "observe"
)

var nameForm = regexp.MustCompile(`\A[a-z0-9][a-z0-9._-]{0,39}\z`)

const nameRemedy = "use up to 40 lower-case letters, digits and . _ -"

// File describes an exercise.
type File struct {
	Source     []byte
	Name, Lead string
	// It ends at End, or else Length after every team's machine is ready.
	End    time.Time
	Length time.Duration
	// Window is how far apart an attempt and its finding may be.
	Window time.Duration
	// Checkpoints and Resets are the most for each team.
	Checkpoints, Resets int
	Teams               []Team

	end *yamlfile.Node
}

// Team is some players and their machine.
type Team struct {
	Name    string   `json:"name"`
	Players []string `json:"players"`
	// Observe lets only the rules that guard the lab freeze it.
	Observe  bool                `json:"observe"`
	Scenario *scenarios.Scenario `json:"-"`
}

// Load reads an exercise, and its teams' scenarios.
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
	root.Lookup("agent").Failf("this is a scenario, not an exercise (write a file with a name, an end and teams, and give this one as its scenario)")
	root.Only("version", "name", "end", "lead", "scenario", "rules", "window", "limits", "teams")
	f := &File{Source: data, Name: readName(root.Need("name", "spring-drill")), Lead: cmp.Or(readHolder(root.Get("lead")), "lead")}
	f.readEnd(root.Need("end", "2h"))
	f.Window = root.Get("window").Duration(DefaultWindow)
	limits := root.Get("limits")
	limits.Only("checkpoints", "resets")
	f.Checkpoints, f.Resets = limits.Get("checkpoints").Int(defaultCheckpoints, 0, 1000), limits.Get("resets").Int(defaultResets, 0, 1000)
	if err := f.readTeams(root, filepath.Dir(path)); err != nil {
		return nil, err
	}
	return f, nil
}

func readName(n *yamlfile.Node) string {
	if !nameForm.MatchString(n.Text()) {
		n.Failf("%s cannot be a name (%s)", yamlfile.Quote(n.Text()), nameRemedy)
	}
	return n.Text()
}

// readHolder reads the name that a key will have.
func readHolder(n *yamlfile.Node) string {
	if (keys.Key{Role: keys.Operator, Name: n.Text()}).Check() != nil || n.Text() == "" {
		n.Failf("%s cannot be a person's name (%s @)", yamlfile.Quote(n.Text()), nameRemedy)
	}
	return n.Text()
}

func (f *File) readEnd(n *yamlfile.Node) {
	f.end = n
	text := strings.TrimSpace(n.Text())
	if !strings.ContainsAny(text, ":-") {
		f.Length = n.Duration(0)
		return
	}
	var err error
	if f.End, err = time.Parse(time.RFC3339, strings.Replace(text, " ", "T", 1)); err != nil {
		n.Failf("%s is no end (give a length such as 2h, or a time with its zone such as 2030-01-31T17:00:00+01:00)", yamlfile.Quote(text))
	} else if _, err := f.endFrom(time.Now()); err != nil {
		n.Failf("%w", errors.Unwrap(err))
	}
}

// endFrom returns the end of an exercise that begins now.
func (f *File) endFrom(now time.Time) (time.Time, error) {
	if f.Length > 0 {
		return now.Add(f.Length).UTC(), nil
	} else if !f.End.After(now) {
		return f.End, f.end.Errorf("the end, %s, has passed (give a later time, or a length such as 2h)", f.End.Format(time.RFC3339))
	}
	return f.End.UTC(), nil
}

func (f *File) readTeams(root *yamlfile.Node, dir string) error {
	rules := yamlfile.Enum(root.Get("rules"), rulesFreeze, rulesFreeze, rulesObserve)
	teams, taken := root.Need("teams", "[{name: red, players: [red-1]}]"), map[string]string{f.Lead: "the lead"}
	if len(teams.Items()) == 0 {
		teams.Failf("there are no teams (add one, as in teams: [{name: red, players: [red-1]}])")
	}
	for _, n := range teams.Items() {
		n.Only("name", "players", "scenario", "rules")
		t := Team{Name: readName(n.Need("name", "red")), Observe: yamlfile.Enum(n.Get("rules"), rules, rulesFreeze, rulesObserve) == rulesObserve}
		if slices.ContainsFunc(f.Teams, func(other Team) bool { return other.Name == t.Name }) {
			n.Get("name").Failf("there is a team %s already (give each its own name)", t.Name)
		}
		players := n.Need("players", "[red-1, red-2]")
		for _, player := range players.OneOrMore() {
			name := readHolder(player)
			if taken[name] != "" {
				player.Failf("%s is %s already (give each person a name of their own)", name, taken[name])
			}
			t.Players, taken[name] = append(t.Players, name), "in team "+t.Name
		}
		if t.Players == nil {
			players.Failf("team %s has no players (name some, as in players: [red-1, red-2])", t.Name)
		}
		named := cmp.Or(n.Get("scenario"), root.Get("scenario"))
		if strings.TrimSpace(named.Text()) == "" {
			n.Failf("team %s has no scenario (give it one, or give one for all teams, as in scenario: leaked-credentials)", t.Name)
		}
		if root.Err() != nil {
			break
		}
		var err error
		if t.Scenario, err = scenarios.OpenFrom(named.Text(), dir); err != nil {
			// A fault inside the scenario has a place of its own.
			if inner, ok := errors.AsType[*yamlfile.Error](err); ok && inner.Line > 0 {
				return err
			}
			return named.Errorf("read the scenario %w", err)
		}
		f.Teams = append(f.Teams, t)
	}
	return root.Err()
}
