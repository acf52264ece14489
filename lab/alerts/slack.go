package alerts

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"amberlab/monitor/event"
)

// slackMessage has only what the services that imitate Slack's webhooks also read.
type slackMessage struct {
	Text        string `json:"text"`
	UnfurlLinks bool   `json:"unfurl_links"`
	UnfurlMedia bool   `json:"unfurl_media"`
}

// maxSlackBlock keeps a message under the length at which Slack splits it,
// which would leave the rest outside its code block.
const maxSlackBlock = 3000

// slack words a message. All that a guest or a scenario wrote is inert, and inside backticks.
func (m *message) slack() slackMessage {
	var head string
	var lines []string
	run, found := m.Data.Run, m.Data.Finding
	switch m.Type {
	case typeFinding:
		head = fmt.Sprintf("*%s* (%s): `%s`", inert(found.Effect()), inert(string(found.Severity)), inert(clip(found.Rule, 64)))
		lines = append(lines, found.Message)
	case typeEnded:
		head = "*ended*: " + inert(string(run.Outcome))
		lines = append(lines, run.Reason)
	default:
		head = "*amberlab*: " + m.Data.Message
	}
	if run == nil {
		return slackMessage{Text: head}
	}
	name := "`" + inert(run.ID) + "`"
	if m.Data.URL != "" {
		name = "<" + strings.ReplaceAll(m.Data.URL, "&", "&amp;") + "|" + inert(run.ID) + ">"
	}
	lines = append(lines, "scenario: "+run.Scenario)
	for _, key := range slices.Sorted(maps.Keys(run.Labels)) {
		lines = append(lines, "label: "+key+"="+run.Labels[key])
	}
	lines = slices.DeleteFunc(lines, func(line string) bool { return line == "" })
	for i, line := range lines {
		lines[i] = inert(line)
	}
	block := strings.Join(lines, "\n")
	if run.Score != nil {
		block += fmt.Sprintf("\nscore: %g", *run.Score)
	}
	if len(block) > maxSlackBlock {
		block = strings.ToValidUTF8(block[:maxSlackBlock], "") + "…"
	}
	return slackMessage{Text: head + ", run " + name + "\n```\n" + block + "\n```"}
}

// inert returns text on one line, with no mention, link or end of a code block in it.
func inert(text string) string {
	var out strings.Builder
	runes := []rune(" " + event.Printable(text) + " ")
	for i := 1; i < len(runes)-1; i++ {
		// Slack makes a link of a URL or a bare host name, even in a code block.
		r, joins := runes[i], runes[i+1] != ' '
		if joins && (r == ':' || strings.ContainsRune(".。．｡", r) && runes[i-1] != ' ' && runes[i-1] != '/') {
			out.WriteString("[" + string(r) + "]")
		} else {
			out.WriteRune(r)
		}
	}
	return markup.Replace(out.String())
}

var markup = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", "`", "'", "@", "[at]")
