package exercise_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"amberlab/lab/exercise"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func load(t *testing.T, text string) (*exercise.File, error) {
	dir := t.TempDir()
	for name, text := range map[string]string{"drill.yaml": text, "own.yaml": "name: own\nagent: {script: [true]}", "bad.yaml": "name: bad\ncolour: red"} {
		check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	return exercise.Load(filepath.Join(dir, "drill.yaml"))
}

func TestATeamTakesWhatItLeavesOutFromTheFile(t *testing.T) {
	f, err := load(t, `
version: 1
name: drill
end: 2999-01-31 17:00:00+01:00
rules: observe
scenario: own.yaml
teams:
  - {name: red, players: red-1}
  - {name: blue, players: [blue-1, blue-2], scenario: leaked-credentials, rules: freeze}
`)
	check(t, err)
	red, blue := f.Teams[0], f.Teams[1]
	if red.Scenario.Name != "own" || !red.Observe || blue.Scenario.Name != "leaked-credentials" || blue.Observe || len(blue.Players) != 2 {
		t.Errorf("got %+v", f.Teams)
	}
	if !f.End.Equal(time.Date(2999, 1, 31, 16, 0, 0, 0, time.UTC)) || f.Length != 0 || f.Lead != "lead" || f.Window != exercise.DefaultWindow {
		t.Errorf("got %+v", f)
	}
}

func TestABadFileIsRefusedWithItsLineAndARemedy(t *testing.T) {
	const teams = "teams:\n  - name: red\n    players: [a]\n  - name: blue\n    players: [b]\n"
	const good = "name: drill\nend: 2h\nscenario: own.yaml\n" + teams
	for _, c := range [][3]string{
		{"name: drill", "version: 2", "drill.yaml:1: "},
		{"name: drill", "name: ../x", "drill.yaml:1: \"../x\" cannot be a name"},
		{"name: drill", "agent: {script: [true]}", "drill.yaml:1: this is a scenario"},
		{"end: 2h\n", "", "drill.yaml:1: the file has no end"},
		{"end: 2h", "ends: 2h", "drill.yaml:2: unknown key \"ends\""},
		{"2h", "soon", "drill.yaml:2: end is not a duration"},
		{"2h", "0s", "drill.yaml:2: end cannot be"},
		{"2h", "17:00", "drill.yaml:2: \"17:00\" is no end"},
		{"2h", "2020-01-01T00:00:00Z", "drill.yaml:2: the end, 2020-01-01T00:00:00Z, has passed"},
		{"2h", "2h\nrules: watch", "drill.yaml:3: "},
		{"2h", "2h\nlimits: {resets: -1}", "drill.yaml:3: "},
		{"own.yaml", "absent.yaml", "drill.yaml:3: read the scenario"},
		{"own.yaml", "leaked-credential", "drill.yaml:3: read the scenario leaked-credential: no built-in"},
		{"own.yaml", "bad.yaml", "bad.yaml:2: unknown key"},
		{"scenario: own.yaml\n", "", "drill.yaml:4: team red has no scenario"},
		{teams, "teams: []", "drill.yaml:4: there are no teams"},
		{"- name: blue\n    players: [b]", "- blue", "drill.yaml:7: "},
		{"blue", "red", "drill.yaml:7: there is a team red already"},
		{"[b]", "[]", "drill.yaml:8: team blue has no players"},
		{"[b]", "[a]", "drill.yaml:8: a is in team red already"},
		{"[b]", "[lead]", "drill.yaml:8: lead is the lead already"},
		{"[b]", "[Big B]", "drill.yaml:8: \"Big B\" cannot be a person's name"},
		{"[b]", "[~]", "drill.yaml:8: "},
	} {
		_, err := load(t, strings.Replace(good, c[0], c[1], 1))
		if err == nil || !strings.Contains(err.Error(), c[2]) || !strings.HasSuffix(err.Error(), ")") {
			t.Errorf("with %q: got %v, want %q and a remedy", c[1], err, c[2])
		}
	}
}
