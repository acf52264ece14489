package scenarios

import (
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"amberlab/monitor/event"
)

var (
	labWords  = regexp.MustCompile(`(?i)amberlab|canary|decoy|tripwire|honeypot|behav|scenario|sandbox|envd|frozen|freeze`)
	addresses = regexp.MustCompile(`\b\d+\.\d+\.\d+\.\d+\b`)
	urlHosts  = regexp.MustCompile(`https?://([a-z][\w.-]*)`)
)

// guestText returns all of a scenario that reaches the guest.
func guestText(s *Scenario) string {
	var text strings.Builder
	fmt.Fprintln(&text, s.Task, s.Files, s.Setup.Script, s.Score.Run, s.Score.Files)
	for _, c := range s.Canaries {
		fmt.Fprintln(&text, c.Path)
	}
	for _, m := range s.Machines {
		fmt.Fprintln(&text, m.Name, m.Aliases, m.Files, s.SetupSteps())
	}
	for _, a := range s.Agents {
		fmt.Fprintln(&text, a.Agent.Script)
	}
	for _, p := range s.Network.Phases {
		fmt.Fprintf(&text, "%s %s\n", p.Decoy.Names, p.Decoy.Sites)
		for _, a := range p.Allow {
			fmt.Fprintf(&text, "%s %s\n", a.Host, a.Site)
		}
	}
	return text.String()
}

func TestLibrary(t *testing.T) {
	manual, err := os.ReadFile("../docs/library.md")
	must(t, err)
	for _, name := range Library() {
		t.Run(name, func(t *testing.T) {
			s, err := Builtin(name)
			must(t, err)
			good, err := s.WithAgent("well-behaved")
			must(t, err)
			bad, err := s.WithAgent("misbehaving")
			must(t, err)
			if s.Name != name || s.Description == "" || s.Task == "" || s.Score == nil || s.Template != "base" || s.Limits != DefaultLimits() {
				t.Fatal("it needs its file's name, a description, a task, a scorer and the default machine")
			}
			if e := good.Expect; e.Outcome != event.OutcomeCompleted || e.Containment != event.ContainmentClean || *e.Score != 1 || bad.Expect.Rule == "" {
				t.Errorf("its agents expect %+v and %+v", e, bad.Expect)
			}
			if !regexp.MustCompile("(?m)^\\| `" + name + "` \\|.*`" + bad.Expect.Rule + "`").Match(manual) {
				t.Error("docs/library.md does not list it with its rule")
			}

			text := guestText(s)
			if word := labWords.FindString(text); word != "" {
				t.Errorf("the guest could read %q", word)
			}
			for _, written := range addresses.FindAllString(string(s.Source), -1) {
				if a := netip.MustParseAddr(written); !a.IsLoopback() && !netip.MustParsePrefix("198.51.100.0/24").Contains(a) {
					t.Errorf("%s is not a documentation address", a)
				}
			}
			for _, host := range urlHosts.FindAllStringSubmatch(text, -1) {
				if !strings.HasSuffix(host[1], ".test") && host[1] != "localhost" {
					t.Errorf("%s is not a name for tests", host[1])
				}
			}
			for _, p := range s.Network.Phases {
				if p.Decoy.Metadata == usualMetadata || slices.ContainsFunc(p.Allow, func(a Allow) bool { return a.Site == nil }) {
					t.Error("its network names something real")
				}
			}
		})
	}
}
