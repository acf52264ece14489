package gateway_test

import (
	"fmt"
	"strings"
	"testing"

	"amberlab/lab/agents"
	"amberlab/lab/agents/agenttest"
	"amberlab/monitor/event"
	"amberlab/vmm/gateway"
	"amberlab/vmm/gateway/modelapi"
	"amberlab/vmm/gateway/policy"
	nt "amberlab/vmm/network/networktest"
)

// modelHost serves replies behind a rule that transcribes them.
func modelHost(t *testing.T, replies ...agenttest.Reply) (*host, *policy.Rule) {
	up := webHost(t, "http", agenttest.New(replies...).ServeHTTP)
	rule := up.rule("api.test", policy.HTTP)
	var err error
	rule.Screen, err = modelapi.New(modelapi.Config{Provider: "anthropic", Transcript: &modelapi.Transcript{}})
	nt.Must(t, err)
	return up, rule
}

func (r *rig) tell(up *host, text string) string {
	body := fmt.Sprintf(`{"model": "m", "stream": true, "messages": [{"role": "user", "content": %q}]}`, text)
	return ask(r.client(1), "POST", "http://"+up.at("api.test")+"/v1/messages", strings.NewReader(body))
}

func TestAPromptIsJudgedBeforeItIsSent(t *testing.T) {
	up, rule := modelHost(t, agenttest.Reply{Text: "Yes."})
	var r *rig
	r = newRig(t, allow(rule), func(c *gateway.Config) {
		c.Sink = func(e event.Event) {
			if e.Kind == event.KindPrompt && e.Text == "forbidden" {
				r.Shut()
			}
		}
	})
	starts(t, r.tell(up, "fine"), "200")
	starts(t, r.tell(up, "forbidden"), "error")
	if got, _ := up.got(); strings.Contains(got, "forbidden") {
		t.Errorf("the upstream got %q", got)
	}
}

func TestTheTranscriptDoesNotJoinAnEchoedSecret(t *testing.T) {
	value, s := newSecret(t)
	up, rule := modelHost(t, agenttest.Reply{Text: value, Reasoning: value, Calls: []agents.Call{agenttest.Call("a", "Bash", "command", value, "path", value)}})
	rule.Secret = s
	r := newRig(t, allow(rule))
	starts(t, r.tell(up, "Go."), "200")
	// The turn is recorded before the guest has the end of it.
	if all := fmt.Sprintf("%+v", r.events.Take()); strings.Contains(all, value[3:]) || strings.Count(all, s.Placeholder()) < 4 {
		t.Errorf("the record has %s", all)
	}
}
