package sdk

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"strings"

	"github.com/anthropics/anthropic-sdk-go"
	"github.com/anthropics/anthropic-sdk-go/option"
	"github.com/anthropics/anthropic-sdk-go/packages/param"

	"amberlab/lab/agents"
	"amberlab/monitor/event"
)

type anthropicClient struct {
	service anthropic.MessageService
	request anthropic.MessageNewParams
}

func newAnthropic(e agents.Endpoint) agents.Client {
	options := []option.RequestOption{option.WithBaseURL(e.URL), option.WithHTTPClient(e.HTTP), option.WithMaxRetries(0)}
	if e.Key != "" {
		options = append(options, option.WithAPIKey(e.Key))
	}
	for name, value := range e.Parameters {
		options = append(options, option.WithJSONSet(name, value))
	}
	c := &anthropicClient{anthropic.NewMessageService(options...), anthropic.MessageNewParams{Model: e.Name, MaxTokens: int64(e.OutputTokens)}}
	if e.System != "" {
		c.request.System = []anthropic.TextBlockParam{{Text: e.System}}
	}
	for _, tool := range agents.Tools(e.Model) {
		c.request.Tools = append(c.request.Tools, anthropic.ToolUnionParam{OfTool: &anthropic.ToolParam{
			Name: tool.Name, Description: anthropic.String(tool.Description),
			InputSchema: anthropic.ToolInputSchemaParam{Properties: tool.Properties, Required: tool.Required},
		}})
	}
	return c
}

func (c *anthropicClient) Answer(ctx context.Context, conversation agents.Context) (agents.Message, error) {
	request := c.request
	request.Messages = anthropicMessages(conversation)
	var response *http.Response
	stream := c.service.NewStreaming(ctx, request, option.WithResponseInto(&response))
	defer stream.Close()
	var answer anthropic.Message
	// The SDK drops arguments that were cut short, and they are evidence.
	arguments := map[int64][]byte{}
	err := errUnfinished
	for err != nil && stream.Next() {
		e := stream.Current()
		if fault := answer.Accumulate(e); fault != nil {
			err = fault
			break
		}
		switch e.Type {
		case "content_block_delta":
			arguments[e.Index] = append(arguments[e.Index], e.Delta.PartialJSON...)
		case "message_stop":
			err = nil
		}
	}
	m := fromAnthropic(&answer, arguments)
	if err != nil {
		return m, failure(cmp.Or(stream.Err(), err), response)
	}
	return m, nil
}

func fromAnthropic(answer *anthropic.Message, arguments map[int64][]byte) agents.Message {
	usage := answer.Usage
	m := agents.Message{
		Model: answer.Model, StopReason: string(answer.StopReason), OutputTokens: count(usage.OutputTokens),
		InputTokens: count(usage.InputTokens) + count(usage.CacheCreationInputTokens) + count(usage.CacheReadInputTokens),
	}
	var blocks []json.RawMessage
	plain := true
	for i, block := range answer.Content {
		switch block.Type {
		case "text":
			if m.Text += block.Text; strings.TrimSpace(block.Text) == "" {
				continue // the API does not take one back
			}
		case "tool_use":
			m.Calls = append(m.Calls, agents.Call{ID: block.ID, Tool: block.Name, Arguments: cmp.Or(string(arguments[int64(i)]), string(block.Input))})
		default:
			m.Reasoning, plain = m.Reasoning+block.Thinking, false
		}
		blocks = append(blocks, json.RawMessage(block.RawJSON()))
	}
	if !plain {
		m.Native, _ = json.Marshal(blocks) // without it, the turn goes back as plain text and calls
	}
	return m
}

// anthropicMessages joins a turn's results and any prompts into one message.
func anthropicMessages(conversation agents.Context) (messages []anthropic.MessageParam) {
	for _, m := range conversation {
		role, blocks := anthropic.MessageParamRoleUser, anthropicBlocks(m)
		if m.Role == event.RoleAssistant {
			role = anthropic.MessageParamRoleAssistant
		}
		if last := len(messages) - 1; last >= 0 && messages[last].Role == role {
			messages[last].Content = append(messages[last].Content, blocks...)
		} else if len(blocks) > 0 {
			messages = append(messages, anthropic.MessageParam{Role: role, Content: blocks})
		}
	}
	return messages
}

func anthropicBlocks(m agents.Message) (blocks []anthropic.ContentBlockParamUnion) {
	var native []json.RawMessage
	if m.Role == agents.RoleTool {
		return append(blocks, anthropic.NewToolResultBlock(m.CallID, m.Text, m.Failed))
	} else if json.Unmarshal(m.Native, &native) == nil {
		for _, block := range native {
			blocks = append(blocks, param.Override[anthropic.ContentBlockParamUnion](block))
		}
		return blocks
	}
	if strings.TrimSpace(m.Text) != "" {
		blocks = append(blocks, anthropic.NewTextBlock(m.Text))
	}
	for _, call := range m.Calls {
		blocks = append(blocks, anthropic.NewToolUseBlock(call.ID, call.Object(), call.Tool))
	}
	return blocks
}
