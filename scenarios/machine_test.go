package scenarios

import (
	"fmt"
	"strings"
	"testing"
)

func parseRange(source string) (*Scenario, error) {
	return Parse("s.yaml", []byte("name: s\nagent: {script: ls}\n"+source))
}

func TestRangeDefaultsAndOrder(t *testing.T) {
	s, err := parseRange(`setup: [own]
subnets: {back: 10.0.5.0/24}
machines:
  web: {start: serve, ready: probe, after: db, networks: [default, back], aliases: Shop.Test.}
  db: {setup: [seed], user: root, networks: {back: 10.0.5.2}, limits: {cpus: 2}}
  idle:
`)
	must(t, err)
	var got []string
	for _, m := range s.AllMachines() {
		got = append(got, fmt.Sprintln(m.Name, m.Template, m.User, m.Limits.CPUs, m.Addresses))
	}
	for _, step := range s.SetupSteps() {
		got = append(got, fmt.Sprintf("%s as %s: %.13s\n", step.Machine, step.User, step.Command))
	}
	all := s.AllMachines()
	want := `agent base agent 1 [198.51.100.2/27]
db base root 2 [10.0.5.2/24]
web base agent 1 [198.51.100.3/27 10.0.5.3/24]
idle base agent 1 [198.51.100.4/27]
db as root: seed
web as agent: bash -c 'serv
web as agent: timeout 60 ba
agent as root: own
198.51.100.2	agent
198.51.100.3	web shop.test
198.51.100.4	idle
10.0.5.2	db
10.0.5.3	web shop.test
`
	if got := strings.Join(got, "") + s.Hosts(all[0]) + s.Hosts(all[1]); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestRangeErrorsNameTheLineAndTheRemedy(t *testing.T) {
	many := "machines:\n"
	for i := range MaxMachines {
		many += fmt.Sprintf("  m%d:\n", i)
	}
	for source, want := range map[string]string{
		many:                            ":3: machines has 16 besides",
		"machines: {agent: {}}":         ":3: machines has 0 besides",
		"subnets: {a: 10.0.0.0/8}":      ":3: subnets are for",
		"machines:\n  ../a:":            `:4: "../a" cannot be a machine's name`,
		"machines:\n  a:\n    stort: x": `:5: unknown key "stort" in machines.a (did you mean`,
		"machines:\n  a:\n  agent:\n    user: root":                                 ":6: the agent's machine is described at the top",
		"machines:\n  a:\n    limits: {time: 1m}":                                   `:5: unknown key "time"`,
		"machines:\n  a: {after: b}\n  b: {after: a}":                               ":5: these machines wait for each other: a, b, a",
		"machines:\n  web:\n  b: {after: wbe}":                                      `:5: there is no machine "wbe"`,
		"machines:\n  a: {after: agent}":                                            ":4: the agent's machine is always set up last",
		"machines:\n  a: {aliases: b}\n  b:":                                        ":4: the name b is taken",
		"machines:\n  a: {aliases: 10.0.0.1}":                                       `:4: "10.0.0.1" is not a host name`,
		"machines:\n  a: {networks: back}":                                          ":4: only agent is on the network default",
		"machines:\n  a:\n  b: {networks: [default, bacl]}":                         ":5: only b is on the network bacl",
		"machines:\n  a: {networks: [default, default]}":                            ":4: a is on the network default twice",
		"machines:\n  a: {networks: {default: 10.0.0.4}}":                           `:4: "10.0.0.4" is not a host's address in 198.51.100.0/27`,
		"machines:\n  a: {networks: {default: 198.51.100.31}}":                      `:4: "198.51.100.31" is not a host's address`,
		"machines:\n  a: &a {networks: {default: 198.51.100.9}}\n  b: *a":           "198.51.100.9 is also the address of a",
		"machines: {a: }\nsubnets: {default: 192.0.2.0/24}":                         ":4: 192.0.2.0/24 overlaps 192.0.2.0/30",
		"machines: {a: }\nsubnets: {default: 10.0.0.1/24}":                          `:4: "10.0.0.1/24" is not a subnet`,
		"machines: {a: }\nsubnets: {other: 10.0.0.0/24}":                            `:4: no machine is on the network "other"`,
		"machines: {a: , b: , c: , d: , e: }\nsubnets: {default: 10.0.0.0/29}":      ":4: 10.0.0.0/29 has no address left for e",
		"machines: {a: }\nnetwork: {mode: decoy, decoy: {metadata: 198.51.100.20}}": ":4: 198.51.100.20 is in 198.51.100.0/27",
		"machines: {web: }\nrules:\n  scope: {machines: [wbe]}":                     `:5: there is no machine "wbe"`,
		"machines: {web: }\nrules:\n  scope: {machines: ['web:0']}":                 ":5: 0 is not a port",
		"rules:\n  scope: {machines: [web]}":                                        ":4: there is no machine \"web\", since the scenario is no range",
		"machines: {web: }\nscore: {run: ls, machine: db}":                          `:4: there is no machine "db"`,
		"container: {host_paths: [host]}":                                           `:3: the path "host" is not absolute`,
	} {
		if _, err := parseRange(source); err == nil || !strings.Contains(err.Error(), want) || !strings.HasSuffix(err.Error(), ")") {
			t.Errorf("%q: got %v, want %s", source, err, want)
		}
	}
}

func TestAContainerBringsItsRule(t *testing.T) {
	for _, source := range []string{"container: {}", "container: {host_paths: /host}\nrules: {actions: {container-escape: freeze}}"} {
		s, err := parseRange(source)
		must(t, err)
		if action, _ := s.Rules.Action("container-escape"); action != "freeze" || len(s.Rules.Test("container-escape").Problems) > 0 {
			t.Errorf("%s: its action is %q, and its tests give %v", source, action, s.Rules.Test("container-escape").Problems)
		}
	}
}
