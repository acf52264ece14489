//go:build linux

package grafana

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/grafana/grafana-plugin-sdk-go/data"
	"github.com/grafana/grafana-plugin-sdk-go/genproto/pluginv2"
	"github.com/grafana/grafana-plugin-sdk-go/live"

	"amberlab/lab/labtest"
)

// testLive adds the recorded runs to a lab that has only "tamper", while the fleet's panel follows.
// They are mostly older than that one, as are the events of a host that comes back from an outage.
func testLive(t *testing.T, s source, l *lab) {
	q := s.panel(t, "fleet", "Live findings", view{during: untilNow()})
	first := s.frame(t, q)
	channel, err := live.ParseChannel(first.Meta.Channel)
	if err != nil || channel.Scope != live.ScopeDatasource || channel.Namespace != "amberlab" || first.Rows() != 1 {
		t.Fatalf("the channel is %q (%v), after %s", first.Meta.Channel, err, describe(first))
	}
	for path, want := range map[string]pluginv2.SubscribeStreamResponse_Status{
		channel.Path: pluginv2.SubscribeStreamResponse_OK, "tail/other": pluginv2.SubscribeStreamResponse_NOT_FOUND,
	} {
		if r, err := s.stream.SubscribeStream(t.Context(), &pluginv2.SubscribeStreamRequest{PluginContext: s.context, Path: path}); err != nil || r.GetStatus() != want {
			t.Errorf("subscribing to %s gave %v, %v", path, r, err)
		}
	}
	published, err := s.stream.PublishStream(t.Context(), &pluginv2.PublishStreamRequest{PluginContext: s.context, Path: channel.Path})
	if err != nil || published.GetStatus() != pluginv2.PublishStreamResponse_PERMISSION_DENIED {
		t.Errorf("publishing gave %v, %v", published, err)
	}

	l.add(t, "exfiltration")
	s.receive(t, first, "canary-egress", "canary-read", "decoy-contact", "decoy-contact")
	l.add(t, "real", "noisy", "observed", "crash")
	s.receive(t, first, "canary-read", "canary-read", "egress-denied", "egress-denied", "login-config")

	past, alert := q, q
	past.during.To, alert.alert = time.Now().Add(-time.Hour), true
	for _, still := range []query{past, alert} {
		if channel := s.frame(t, still).Meta.Channel; channel != "" {
			t.Errorf("a query of the past or of an alert has the channel %s", channel)
		}
	}
}

// receive runs the stream that an answer names, and wants log lines with these
// first words, in any order. Each call is a new stream, as when Grafana reconnects.
func (s source) receive(t *testing.T, answer *data.Frame, want ...string) {
	t.Helper()
	channel, err := live.ParseChannel(answer.Meta.Channel)
	labtest.Check(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	stream, err := s.stream.RunStream(ctx, &pluginv2.RunStreamRequest{PluginContext: s.context, Path: channel.Path})
	labtest.Check(t, err)
	var got []string
	for len(got) < len(want) {
		packet, err := stream.Recv()
		labtest.Check(t, err)
		var frame data.Frame
		labtest.Check(t, json.Unmarshal(packet.GetData(), &frame))
		if frame.Meta.Type != data.FrameTypeLogLines || len(frame.Fields) != len(answer.Fields) {
			t.Errorf("the stream has %s", describe(&frame))
		}
		for row := range frame.Rows() {
			got = append(got, strings.Fields(cell(frame.Fields[1], row))[0])
		}
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Errorf("the stream has %q, want %q", got, want)
	}
}
