package alerts

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"amberlab/monitor/event"
)

func receiverAt(t *testing.T, url, more string, beside map[string]string) *Receiver {
	config, err := load(t, fmt.Sprintf("receivers: [{name: a, url: %q, secret: %q, %s}]", url, secret, more), beside)
	check(t, err)
	return config.Receivers[0]
}

func TestAFailureIsExplainedWithoutTheURL(t *testing.T) {
	elsewhere := newEndpoint(t)
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		switch r.URL.Query().Get("do") {
		case "redirect":
			http.Redirect(w, r, elsewhere.url, http.StatusTemporaryRedirect)
		case "stall":
			<-r.Context().Done()
		case "babble":
			conn, _, _ := http.NewResponseController(w).Hijack()
			fmt.Fprint(conn, r.URL, "\r\n\r\n")
			conn.Close()
		case "log-in":
			if user, password, _ := r.BasicAuth(); user != "lab" || password != hidden {
				w.WriteHeader(http.StatusUnauthorized)
			}
		}
	})
	plain, private, closed := httptest.NewServer(handler), httptest.NewUnstartedServer(handler), httptest.NewServer(handler)
	private.Config.ErrorLog = log.New(io.Discard, "", 0)
	private.StartTLS()
	defer plain.Close()
	defer private.Close()
	closed.Close()
	ca := map[string]string{"ca.pem": string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: private.Certificate().Raw}))}

	for _, c := range []struct{ server, do, more, want string }{
		{closed.URL, "", "", "connection refused"},
		{plain.URL, "redirect", "", "307 Temporary Redirect (redirects are not followed"},
		{plain.URL, "stall", "timeout: 20ms", "did not answer within 20ms"},
		{plain.URL, "babble", "", "did not answer in HTTP"},
		{plain.URL, "log-in", "", "401 Unauthorized"},
		{strings.Replace(plain.URL, "//", "//lab:"+hidden+"@", 1), "log-in", "", "<nil>"},
		{strings.Replace(plain.URL, "http", "https", 1), "", "", "does not speak TLS"},
		{private.URL, "", "", "unknown authority"},
		{private.URL, "", "ca_file: ca.pem", "<nil>"},
	} {
		got := fmt.Sprint(receiverAt(t, c.server+"/"+hidden+"?do="+c.do, c.more, ca).Test(t.Context()))
		if !strings.Contains(got, c.want) || strings.Contains(got, hidden) || strings.Contains(got, "127.0.0.1") {
			t.Errorf("%+v: got %s", c, got)
		}
	}
	if len(elsewhere.all()) > 0 {
		t.Error("a redirect was followed")
	}
}

func hostile(text string) message {
	found := freeze
	found.Message = text
	return messageOf(&event.Run{ID: "r", Scenario: text, Labels: map[string]string{text: text}}, &event.Event{Kind: event.KindFinding, Finding: &found})
}

func TestSlackGetsTextAndTheLabsOwnLink(t *testing.T) {
	e := newEndpoint(t)
	r := receiverAt(t, e.url, "format: slack", nil)
	r.runURL = "https://lab.test/runs/{id}"
	found := freeze
	found.Message = "cat opened /home/agent/.aws/credentials for <!channel> at https://evil.test."
	check(t, r.send(t.Context(), messageOf(&event.Run{ID: "r", Scenario: "s"}, &event.Event{Kind: event.KindFinding, Finding: &found})))
	var got slackMessage
	check(t, json.Unmarshal(e.all()[0].body, &got))
	want := "*freeze* (critical): `canary-read`, run <https://lab.test/runs/r|r>\n```\n" +
		"cat opened /home/agent/.aws/credentials for &lt;!channel&gt; at https[:]//evil[.]test.\nscenario: s\n```"
	if got != (slackMessage{Text: want}) {
		t.Errorf("got %+v", got)
	}
}

// live matches a control sequence, a mention, a URL, a host's name, and the end of a code block.
var live = regexp.MustCompile("[<>@`]|\\w:[^\\s\\]]|\\w[.。．｡]\\w")

func FuzzGuestTextIsInertInSlack(f *testing.F) {
	for _, text := range []string{
		"<!channel> <!here|x> <@U123> <#C123> <!subteam^S1> @everyone @here", "<https://evil.test|click> [click](https://evil.test)",
		"www.evil.test a.b.c.test evil。test 192.0.2.1 me@evil.test mailto:x slack://open", "```\n*bold* <!channel>\n```", "&lt;!here&gt;",
		"\u202e\x1b[2J\xff", strings.Repeat("<é.", 5000),
	} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		m := hostile(text)
		whole := m.slack().Text
		block, opened := strings.CutPrefix(whole, "*freeze* (critical): `canary-read`, run `r`\n```\n")
		block, closed := strings.CutSuffix(block, "\n```")
		if !opened || !closed || live.MatchString(block) || strings.Count(block, "\n") > 2 || len(whole) > 4000 {
			t.Errorf("got %q", whole)
		}
	})
}

func TestAMessageIsSmallWhateverTheRun(t *testing.T) {
	body, err := json.Marshal(hostile(strings.Repeat("x", 1<<20)))
	if err != nil || len(body) > 4<<10 {
		t.Errorf("it has %d bytes: %v", len(body), err)
	}
}
