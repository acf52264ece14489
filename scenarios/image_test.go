package scenarios

import (
	"fmt"
	"testing"
)

func TestAnImageGivesOnlyWhatTheFileLeavesOut(t *testing.T) {
	image := &Image{User: "7:8", Home: "/h", Workdir: "/w"}
	describe := func(s *Scenario) (text string) {
		for _, m := range s.AllMachines() {
			text += fmt.Sprint(m.User, " ", m.Home(), " ", m.Dir(), ", ")
		}
		return text + s.Score.User
	}
	for source, want := range map[string]string{
		"score: {run: ls}":                                          "7:8 /h /w, 7:8",
		"score: {run: ls, user: root}":                              "7:8 /h /w, root",
		"user: agent\nscore: {run: ls}":                             "agent /home/agent /w, agent",
		"machines: {a: , b: }\nscore: {run: ls, machine: b}":        "7:8 /h /w, 7:8 /h /w, agent /home/agent /workspace, agent",
		"user: root\nmachines: {a: }\nscore: {run: ls, machine: a}": "root /root /w, 7:8 /h /w, 7:8",
	} {
		s, err := parseRange(source)
		must(t, err)
		before := describe(s)
		if got := describe(s.On([]*Image{image, image}[:min(2, len(s.AllMachines()))]...)); got != want {
			t.Errorf("%q: got %s, want %s", source, got, want)
		}
		if describe(s) != before {
			t.Errorf("%q: the original changed", source)
		}
	}
}

func TestAptServesTheImagesRelease(t *testing.T) {
	s, err := parseRange("network: {mode: allowlist, allow: [apt]}")
	must(t, err)
	on := s.On(&Image{Debian: "trixie"}).Network.Phases
	if on["agent"].Allow[0].Suite != "trixie" || on["agent"] != on["setup"] || s.Network.Phases["agent"].Allow[0].Suite != "" {
		t.Errorf("got %+v, from %+v", on["agent"], s.Network.Phases["agent"])
	}
}

func TestAMachineMayBeOnNoNetwork(t *testing.T) {
	for source, want := range map[string]string{
		"machines: {a: {networks: []}}":                        "1 0 ",
		"machines: {agent: {networks: []}, a: {networks: []}}": "0 0 ",
		"machines: {agent: {networks: []}, a: , b: }":          "0 1 1 ",
	} {
		s, err := parseRange(source)
		must(t, err)
		got := ""
		for _, m := range s.AllMachines() {
			got += fmt.Sprint(len(m.Addresses), " ")
		}
		if got != want {
			t.Errorf("%q: the machines have %saddresses, want %s", source, got, want)
		}
	}
}
