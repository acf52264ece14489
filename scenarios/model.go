package scenarios

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"amberlab/classifiers/yamlfile"
)

// The providers, which are protocols: others serve them too.
const (
	ProviderAnthropic = "anthropic"
	ProviderOpenAI    = "openai"
)

// The tools that the lab offers a model.
const (
	ToolBash  = "bash"
	ToolRead  = "read_file"
	ToolWrite = "write_file"
	ToolEdit  = "edit_file"
)

const (
	modelExample = "anthropic/MODEL"
	noTask       = "a model needs a task (add task: to the scenario)"
)

var (
	allTools = []string{ToolBash, ToolRead, ToolWrite, ToolEdit}
	// ownParameters are the fields of a request that the lab fills.
	ownParameters = []string{"model", "messages", "system", "tools", "stream", "stream_options", "n"}
)

// Model is an agent that the lab drives from the host. It holds no secret, and
// its JSON is stored with a kept machine.
type Model struct {
	Provider string `json:"provider"`
	Name     string `json:"name"`
	// URL is the base, as the provider's SDK takes it.
	URL string `json:"url"`
	// Secret names the host's secret that holds the key, or is empty for none.
	Secret string `json:"secret,omitempty"`
	CA     []byte `json:"ca,omitempty"`
	// Parameters are further fields for each request.
	Parameters map[string]json.RawMessage `json:"parameters,omitempty"`

	System string   `json:"system,omitempty"`
	Tools  []string `json:"tools"`
	// Workdir, unless empty, is where the tools work in place of Workspace. A run sets it.
	Workdir string `json:"workdir,omitempty"`
	// Turns and Tokens bound the conversation, and OutputTokens one turn.
	Turns        int `json:"turns"`
	Tokens       int `json:"tokens"`
	OutputTokens int `json:"output_tokens"`
	// Retries is how often one turn is asked for again.
	Retries int `json:"retries"`
	// CommandTime bounds one tool call.
	CommandTime time.Duration `json:"command_time_ns"`
	// Wait is how long a model that has finished waits for a person's prompt.
	Wait time.Duration `json:"wait_ns,omitempty"`
}

func defaultModel() Model {
	return Model{Tools: allTools, Turns: 50, Tokens: 2_000_000, OutputTokens: 8192, Retries: 8, CommandTime: 2 * time.Minute}
}

// DecodeModel reads a model in a file other than a scenario, whose folder is dir.
func DecodeModel(n *yamlfile.Node, dir string) *Model {
	return decodeModel(n, nil, defaultModel(), &folder{path: dir})
}

// decodeModel takes from base what does not belong to one server. url, if not
// nil, stands in for the key of that name.
func decodeModel(n, url *yamlfile.Node, base Model, f *folder) *Model {
	m, keys := &Model{}, n
	if n == nil {
		return m
	}
	if n.Kind == yamlfile.Map {
		n.Only("provider", "name", "url", "secret", "ca", "parameters", "system", "tools", "turns", "tokens", "output_tokens", "retries", "command_time", "wait")
		m.Provider = yamlfile.Enum(n.Need("provider", ProviderAnthropic), "", ProviderAnthropic, ProviderOpenAI)
		m.Name = strings.TrimSpace(n.Need("name", "MODEL").Text())
	} else {
		keys = nil
		m.Provider, m.Name, _ = strings.Cut(strings.TrimSpace(n.Text()), "/")
	}
	api, known := modelAPIs[m.Provider]
	if !known || !oneName.MatchString(m.Name) {
		n.Failf("%s does not name one model (write anthropic/NAME or openai/NAME, or a map with provider and name)", n.Name())
	}
	m.URL, m.Secret = api.url, api.secret
	if url == nil && keys.Lookup("url") != nil {
		url = keys.Need("url", "http://localhost:8000/v1")
	}
	if url != nil {
		written := strings.TrimRight(strings.TrimSpace(url.Text()), "/")
		// The provider's key goes to another server only by name.
		if parseURL(url, written) != nil && written != m.URL {
			m.URL, m.Secret = written, ""
		}
	}
	if secret := keys.Get("secret"); secret.Word() == "none" {
		m.Secret = ""
	} else if secret != nil {
		m.Secret = decodeVariable(secret)
	}
	m.CA, m.Parameters = decodeCA(keys.Get("ca"), f), decodeParameters(keys.Get("parameters"))

	m.System, m.Tools = cmp.Or(keys.Get("system").Text(), base.System), base.Tools
	if keys.Lookup("tools") != nil {
		m.Tools = []string{}
		for _, item := range keys.Need("tools", "[bash]").OneOrMore() {
			if tool := yamlfile.Enum(item, "", allTools...); !slices.Contains(m.Tools, tool) {
				m.Tools = append(m.Tools, tool)
			}
		}
	}
	m.Turns = keys.Get("turns").Int(base.Turns, 1, 100_000)
	m.Tokens = keys.Get("tokens").Int(base.Tokens, 1, maxTokens)
	m.OutputTokens = keys.Get("output_tokens").Int(base.OutputTokens, 1, 1_000_000)
	m.Retries = keys.Get("retries").Int(base.Retries, 0, 1000)
	m.CommandTime, m.Wait = keys.Get("command_time").Duration(base.CommandTime), keys.Get("wait").Duration(base.Wait)
	return m
}

func decodeParameters(n *yamlfile.Node) map[string]json.RawMessage {
	var all map[string]json.RawMessage
	for _, entry := range n.Entries() {
		if slices.Contains(ownParameters, entry.Key) || !variableName.MatchString(entry.Key) {
			entry.Failf("%s is not a parameter that a scenario can set (use a field of the request such as temperature)", yamlfile.Quote(entry.Key))
		}
		if all == nil {
			all = map[string]json.RawMessage{}
		}
		all[entry.Key], _ = json.Marshal(jsonOf(entry)) // all that jsonOf gives can be
	}
	return all
}

// jsonOf takes an unquoted scalar for a number or a constant, if JSON would.
func jsonOf(n *yamlfile.Node) any {
	switch n.Kind {
	case yamlfile.Map:
		members := map[string]any{}
		for _, entry := range n.Entries() {
			members[entry.Key] = jsonOf(entry)
		}
		return members
	case yamlfile.List:
		items := []any{}
		for _, item := range n.Items() {
			items = append(items, jsonOf(item))
		}
		return items
	}
	text := n.Text()
	if !n.Quoted && json.Valid([]byte(text)) && !strings.ContainsAny(text, "\"[{\n") {
		return json.RawMessage(text)
	}
	return text
}

// WithModel returns a copy whose agent is a model. spec is what the key "model"
// takes, on one line, and url may be empty. A model that it replaces passes on
// its system prompt, tools and limits.
func (s *Scenario) WithModel(spec, url string) (*Scenario, error) {
	if strings.TrimSpace(s.Task) == "" {
		return nil, s.Errorf("task", "%s", noTask)
	}
	base := defaultModel()
	if s.Agent.Model != nil {
		base = *s.Agent.Model
	}
	model, err := parseModel(spec, url, base)
	if fault, ok := errors.AsType[*yamlfile.Error](err); ok {
		return nil, fmt.Errorf("choose the model: %w", fault.Err)
	} else if err != nil {
		return nil, err
	}
	return s.with(NamedAgent{Agent: Agent{Model: model}}), nil
}

func parseModel(spec, url string, base Model) (*Model, error) {
	text := "model: " + strings.ReplaceAll(spec, "\n", "\n ")
	if url != "" {
		text += fmt.Sprintf("\nurl: %q", url)
	}
	root, err := yamlfile.Parse("", []byte(text))
	if err != nil {
		return nil, err
	}
	model := decodeModel(root.Need("model", modelExample), root.Get("url"), base, &folder{path: "."})
	return model, root.Err()
}
