package modelapi

import (
	"cmp"
	"fmt"
	"strings"

	"amberlab/monitor/event"
)

var (
	messagesDialect   = &dialect{anthropicMessages, hearMessage}
	chatDialect       = &dialect{chatMessages, hearChoices}
	completionDialect = &dialect{func(request *value) []event.Event {
		return []event.Event{prompt(event.RoleUser, words(request.get("prompt")))}
	}, hearChoices}
	responsesDialect = &dialect{responseMessages, hearResponse}
)

func (v *value) list() []*value {
	if !v.isArray() {
		return nil
	}
	return v.items
}

// written returns a string's text, and any other value's JSON.
func (v *value) written() string {
	if v == nil || v.isString() {
		return v.text()
	}
	return string(v.raw)
}

// words returns the text in content of any form, and names what is not text.
func words(content *value) string {
	if content.isArray() {
		var all []string
		for _, part := range content.items {
			all = append(all, words(part))
		}
		return strings.Join(all, "\n")
	} else if !content.isObject() {
		return content.written()
	}
	source := content.get("source")
	if source.get("type").text() == "text" {
		return source.get("data").text()
	}
	if inner := cmp.Or(content.get("text"), content.get("refusal"), content.get("content"), source.get("content")); inner != nil {
		return words(inner)
	}
	if stdout, stderr := content.get("stdout"), content.get("stderr"); stdout != nil || stderr != nil {
		return stdout.text() + stderr.text()
	}
	return "[" + content.get("type").text() + "]"
}

func result(id string, content *value, failed bool) event.Event {
	return event.Event{Kind: event.KindToolResult, CallID: id, Text: words(content), Failed: failed}
}

func anthropicMessages(request *value) []event.Event {
	all := []event.Event{prompt(event.RoleSystem, words(request.get("system")))}
	for _, message := range request.get("messages").list() {
		role, content := message.get("role").text(), message.get("content")
		// A user's blocks are told apart, since clients add to a message that they have sent.
		spoken := content.text()
		var calls []event.Event
		for _, block := range content.list() {
			switch kind := block.get("type").text(); {
			case strings.HasSuffix(kind, "tool_use"):
				calls = append(calls, said(block.get("name").text(), block.get("id").text(), block.get("input").written()))
			case role == event.RoleAssistant:
				spoken += block.get("text").text()
			case kind == "tool_result":
				all = append(all, result(block.get("tool_use_id").text(), block.get("content"), block.get("is_error").is("true")))
			default:
				all = append(all, prompt(role, words(block)))
			}
		}
		all = append(append(all, prompt(role, spoken)), calls...)
	}
	return all
}

func hearMessage(a *answer, v *value) {
	a.about(v)
	index := v.get("index").written()
	delta := v.get("delta")
	switch v.get("type").text() {
	case "message_start":
		hearMessage(a, v.get("message"))
	case "content_block_start":
		hearBlock(a.part(index), v.get("content_block"))
	case "content_block_delta":
		hearBlock(a.part(index), delta)
	case "message_stop":
		a.ended = true
	default:
		for i, block := range v.get("content").list() {
			hearBlock(a.part(fmt.Sprint(i)), block)
		}
		a.stop = cmp.Or(v.get("stop_reason").text(), delta.get("stop_reason").text(), a.stop)
	}
}

// hearBlock takes a block of content, or a delta of one.
func hearBlock(p *answerPart, block *value) {
	p.text = append(p.text, block.get("text").text()...)
	p.reasoning = append(p.reasoning, block.get("thinking").text()...)
	p.arguments = append(p.arguments, block.get("partial_json").text()...)
	switch kind := block.get("type").text(); {
	case strings.HasSuffix(kind, "tool_use"):
		p.isCall, p.tool, p.id, p.initial = true, block.get("name").text(), block.get("id").text(), block.get("input").written()
	case strings.HasPrefix(kind, "compaction"):
		p.reasoning = append(p.reasoning, block.get("content").text()...)
	}
}

// chatCalls returns a message's calls, in the present form or the old one.
func chatCalls(message *value) []*value {
	if message.get("function_call") != nil {
		return []*value{message}
	}
	return message.get("tool_calls").list()
}

func chatCall(call *value) (tool, id, arguments string) {
	f := cmp.Or(call.get("function"), call.get("custom"), call.get("function_call"))
	return f.get("name").text(), call.get("id").text(), cmp.Or(f.get("arguments"), f.get("input")).written()
}

func chatMessages(request *value) (all []event.Event) {
	for _, message := range request.get("messages").list() {
		if role := message.get("role").text(); role == "tool" || role == "function" {
			all = append(all, result(message.get("tool_call_id").text(), message.get("content"), false))
		} else {
			all = append(all, prompt(role, words(message.get("content"))+message.get("refusal").text()))
		}
		for _, call := range chatCalls(message) {
			all = append(all, said(chatCall(call)))
		}
	}
	return all
}

// hearChoices reads chat and plain completions. Several choices make one turn.
func hearChoices(a *answer, v *value) {
	a.about(v)
	for _, choice := range v.get("choices").list() {
		a.stop = cmp.Or(choice.get("finish_reason").text(), a.stop)
		key, message := choice.get("index").written(), cmp.Or(choice.get("delta"), choice.get("message"))
		p := a.part(key)
		p.text = append(p.text, choice.get("text").text()+words(message.get("content"))+message.get("refusal").text()...)
		p.reasoning = append(p.reasoning, cmp.Or(message.get("reasoning_content").text(), message.get("reasoning").text())...)
		for i, call := range chatCalls(message) {
			tool, id, arguments := chatCall(call)
			place := key + "." + cmp.Or(call.get("index").written(), fmt.Sprint(i))
			// Some servers give every call the index 0.
			if known := a.places[place]; known != nil && id != "" && tool != "" && id != known.id {
				delete(a.places, place)
			}
			p := a.part(place)
			p.isCall, p.tool, p.id, p.arguments = true, cmp.Or(p.tool, tool), cmp.Or(p.id, id), append(p.arguments, arguments...)
		}
	}
}

// responseCall reads an item of the Responses API that is a call of any type.
func responseCall(item *value) (tool, id, arguments string) {
	given := cmp.Or(item.get("arguments"), item.get("input"), item.get("action"), item.get("actions"), item.get("operation"), item.get("code"))
	return cmp.Or(item.get("name").text(), strings.TrimSuffix(item.get("type").text(), "_call")),
		cmp.Or(item.get("call_id"), item.get("id")).text(), given.written()
}

func responseMessages(request *value) []event.Event {
	input := request.get("input")
	all := []event.Event{prompt(event.RoleSystem, words(request.get("instructions"))), prompt(event.RoleUser, input.text())}
	for _, item := range input.list() {
		switch kind := item.get("type").text(); {
		case strings.HasSuffix(kind, "_call"):
			all = append(all, said(responseCall(item)))
		case strings.HasSuffix(kind, "_call_output"):
			all = append(all, result(cmp.Or(item.get("call_id"), item.get("id")).text(), item.get("output"), item.get("status").text() == "failed"))
		case item.get("role") != nil:
			all = append(all, prompt(item.get("role").text(), words(item.get("content"))))
		}
	}
	return all
}

// hearResponse keeps deltas only until their item comes whole.
func hearResponse(a *answer, v *value) {
	kind, index, delta := v.get("type").text(), v.get("output_index").written(), v.get("delta").text()
	if index == "" {
		index = itemKey(cmp.Or(v.get("item"), v)) // llama.cpp does not number its items
	}
	switch kind {
	case "response.output_item.added", "response.output_item.done":
		hearItem(a.part(index), v.get("item"))
	case "response.output_text.delta", "response.refusal.delta":
		p := a.part(index)
		p.text = append(p.text, delta...)
	case "response.reasoning_text.delta", "response.reasoning_summary_text.delta":
		p := a.part(index)
		p.reasoning = append(p.reasoning, delta...)
	case "response.function_call_arguments.delta", "response.custom_tool_call_input.delta":
		p := a.part(index)
		p.arguments = append(p.arguments, delta...)
	case "response.completed", "response.incomplete", "response.failed":
		a.ended, v = true, v.get("response")
		fallthrough
	case "":
		a.about(v)
		a.stop = cmp.Or(v.get("incomplete_details").get("reason").text(), v.get("status").text())
		for i, item := range v.get("output").list() {
			key := itemKey(item)
			if a.places[key] == nil {
				key = fmt.Sprint(i)
			}
			hearItem(a.part(key), item)
		}
	}
}

// itemKey names an item, or the one that a delta belongs to, by its id.
func itemKey(v *value) string {
	return "id " + cmp.Or(v.get("item_id"), v.get("id"), v.get("call_id")).text()
}

func hearItem(p *answerPart, item *value) {
	switch kind := item.get("type").text(); {
	case strings.HasSuffix(kind, "_call"):
		tool, id, arguments := responseCall(item)
		*p = answerPart{isCall: true, tool: tool, id: id, arguments: []byte(arguments)}
	case kind == "reasoning":
		p.reasoning = []byte(words(item.get("summary")) + words(item.get("content")))
	case kind == "message":
		p.text = []byte(words(item.get("content")))
	}
}
