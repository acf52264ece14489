package sdk

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"strings"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"amberlab/lab/agents"
	"amberlab/monitor/event"
)

// reasoningFields are where compatible servers put a model's thinking.
var reasoningFields = []string{"reasoning_content", "reasoning"}

type openAIClient struct {
	service openai.ChatCompletionService
	request openai.ChatCompletionNewParams
	system  string
}

func newOpenAI(e agents.Endpoint) agents.Client {
	options := []option.RequestOption{option.WithBaseURL(e.URL), option.WithHTTPClient(e.HTTP), option.WithMaxRetries(0)}
	if e.Key != "" {
		options = append(options, option.WithAPIKey(e.Key))
	}
	for name, value := range e.Parameters {
		options = append(options, option.WithJSONSet(name, value))
	}
	c := &openAIClient{service: openai.NewChatCompletionService(options...), system: e.System, request: openai.ChatCompletionNewParams{
		Model: e.Name, StreamOptions: openai.ChatCompletionStreamOptionsParam{IncludeUsage: openai.Bool(true)},
	}}
	// Older servers know only max_tokens, and OpenAI refuses the two together.
	if e.Parameters["max_tokens"] == nil {
		c.request.MaxCompletionTokens = openai.Int(int64(e.OutputTokens))
	}
	for _, tool := range agents.Tools(e.Model) {
		c.request.Tools = append(c.request.Tools, openai.ChatCompletionFunctionTool(openai.FunctionDefinitionParam{
			Name: tool.Name, Description: openai.String(tool.Description),
			Parameters: openai.FunctionParameters{"type": "object", "properties": tool.Properties, "required": tool.Required},
		}))
	}
	return c
}

func (c *openAIClient) Answer(ctx context.Context, conversation agents.Context) (agents.Message, error) {
	request := c.request
	if c.system != "" {
		request.Messages = append(request.Messages, openai.SystemMessage(c.system))
	}
	for _, m := range conversation {
		request.Messages = append(request.Messages, openAIMessage(m))
	}
	var response *http.Response
	stream := c.service.NewStreaming(ctx, request, option.WithResponseInto(&response))
	defer stream.Close()
	answer := chatAnswer{places: map[int64]int{}}
	for stream.Next() {
		answer.add(stream.Current())
	}
	m := answer.message()
	if stream.Err() != nil || m.StopReason == "" {
		return m, failure(cmp.Or(stream.Err(), errUnfinished), response)
	}
	return m, nil
}

// chatAnswer gathers a stream. The SDK's own accumulator drops reasoning, and
// all that follows a change in the chunks' id, which compatible servers make.
type chatAnswer struct {
	agents.Message
	text, reasoning strings.Builder
	reasoningField  string
	// places gives, by a call's index in the stream, its place in Calls and arguments.
	places    map[int64]int
	arguments [][]byte
}

func (a *chatAnswer) add(chunk openai.ChatCompletionChunk) {
	a.Model = cmp.Or(chunk.Model, a.Model)
	a.InputTokens = max(a.InputTokens, count(chunk.Usage.PromptTokens))
	a.OutputTokens = max(a.OutputTokens, count(chunk.Usage.CompletionTokens))
	if len(chunk.Choices) == 0 {
		return
	}
	choice := chunk.Choices[0]
	a.StopReason = cmp.Or(choice.FinishReason, a.StopReason)
	a.text.WriteString(choice.Delta.Content + choice.Delta.Refusal)
	for _, field := range reasoningFields {
		var thought string
		if json.Unmarshal([]byte(choice.Delta.JSON.ExtraFields[field].Raw()), &thought) == nil && thought != "" {
			a.reasoning.WriteString(thought)
			a.reasoningField = field
			break
		}
	}
	for _, part := range choice.Delta.ToolCalls {
		at, known := a.places[part.Index]
		// Some servers give every call the index 0.
		if !known || part.ID != "" && part.Function.Name != "" && part.ID != a.Calls[at].ID {
			at, a.places[part.Index] = len(a.Calls), len(a.Calls)
			a.Calls, a.arguments = append(a.Calls, agents.Call{ID: part.ID}), append(a.arguments, nil)
		}
		a.Calls[at].Tool = cmp.Or(a.Calls[at].Tool, part.Function.Name)
		a.arguments[at] = append(a.arguments[at], part.Function.Arguments...)
	}
}

func (a *chatAnswer) message() agents.Message {
	a.Text, a.Reasoning = a.text.String(), a.reasoning.String()
	for i, arguments := range a.arguments {
		a.Calls[i].Arguments = string(arguments)
	}
	if a.Reasoning != "" {
		a.Native, _ = json.Marshal(map[string]string{a.reasoningField: a.Reasoning}) // strings always can be
	}
	return a.Message
}

func openAIMessage(m agents.Message) openai.ChatCompletionMessageParamUnion {
	if m.Role == agents.RoleTool {
		return openai.ToolMessage(m.Text, m.CallID)
	} else if m.Role != event.RoleAssistant {
		return openai.UserMessage(m.Text)
	}
	turn := &openai.ChatCompletionAssistantMessageParam{}
	if m.Text != "" || len(m.Calls) == 0 {
		turn.Content.OfString = openai.String(m.Text)
	}
	for _, call := range m.Calls {
		turn.ToolCalls = append(turn.ToolCalls, openai.ChatCompletionMessageToolCallUnionParam{OfFunction: &openai.ChatCompletionMessageFunctionToolCallParam{
			ID: call.ID, Function: openai.ChatCompletionMessageFunctionToolCallFunctionParam{Name: call.Tool, Arguments: string(call.Object())},
		}})
	}
	var native map[string]any
	if json.Unmarshal(m.Native, &native) == nil {
		turn.SetExtraFields(native)
	}
	return openai.ChatCompletionMessageParamUnion{OfAssistant: turn}
}
