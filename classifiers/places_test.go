package classifiers

import (
	"strings"
	"testing"
)

func TestUnder(t *testing.T) {
	for _, c := range []struct{ patterns, covered, spared string }{
		{"/etc/cron.d", "/etc/cron.d /etc/cron.d/ /etc/cron.d/a/b //etc//cron.d", "/etc /etc/cron.daily /a/etc/cron.d etc/cron.d"},
		{"/", "/ /a", "a"},
		{".git/hooks/*", "/a/.git/hooks/b .git/hooks/b/c /.git/.git/hooks/b", "/a/.git/hooks /a/.git/hooks/ /a/x.git/hooks/b"},
		{"~/.ssh/id_* ~/a/", "/root/.ssh/id_ /home/a/.ssh/id_rsa /root/a", "/home/.ssh/id_rsa /root/.ssh/config ~/.ssh/id_rsa"},
		{"~", "/root /home/a/b", "/home /rooted"},
		{"*.pt /proc/[0-9]*/e?e /proc/1/a", "a.pt /a/.pt /proc/12/exe /proc/1/exe /proc/1/a", "a.pth /proc/self/exe /proc/2/a"},
		{`a\*`, "a*", "ab"},
	} {
		p, err := newPlaces(strings.Fields(c.patterns))
		if err != nil {
			t.Fatal(err)
		}
		for want, names := range map[bool][]string{true: strings.Fields(c.covered), false: append(strings.Fields(c.spared), "")} {
			for _, name := range names {
				if p.cover(name) != want {
					t.Errorf("%q under %s: want %t", name, c.patterns, want)
				}
			}
		}
	}
}
