package modelapi

import (
	"slices"

	"amberlab/monitor/event"
	"amberlab/vmm/gateway/policy"
)

var openai = &provider{
	endpoints: map[string]*endpoint{
		"/chat/completions": {fields: chatFields, cost: chatCost, dialect: chatDialect},
		"/responses":        {fields: responseFields, cost: responseCost, dialect: responsesDialect},
		"/completions":      {fields: completionFields, cost: completionCost, dialect: completionDialect},
		"/embeddings":       {fields: embeddingFields, cost: func(*value) (demand, *policy.Refusal) { return demand{}, nil }},
	},
	models: "/models",
	tools: map[string]grant{
		"function": harmless, "custom": harmless, "namespace": harmless, "apply_patch": harmless,
		"computer": harmless, "computer_use": harmless, "computer_use_preview": harmless,
		"local_shell": harmless, "shell": harmless,

		"web_search":                webSearch,
		"web_search_preview":        webSearch,
		"code_interpreter":          codeExecution,
		"programmatic_tool_calling": codeExecution,
		"mcp":                       remoteTools,
		"file_search":               fileSearch,
		"image_generation":          imageGeneration,
		"tool_search":               toolSearch,
	},
	parts: map[string]part{
		"message": {}, "text": {}, "refusal": {}, "image_url": {}, "file": {}, "input_audio": holding("format"),
		"input_text": {}, "input_image": {}, "input_file": {}, "output_text": {},
		"reasoning": {}, "reasoning_text": {}, "summary_text": {}, "compaction": {}, "compaction_trigger": {},
		"function": {}, "function_call": {}, "function_call_output": {},
		"custom": {}, "custom_tool_call": {}, "custom_tool_call_output": {},
		"computer_call": holding("action", "actions"), "computer_call_output": {}, "computer_screenshot": {},
		"local_shell_call": holding("action"), "local_shell_call_output": {},
		"shell_call": holding("action"), "shell_call_output": {}, "exit": {}, "timeout": {}, "local": {},
		"apply_patch_call": holding("operation"), "apply_patch_call_output": {},
		"additional_tools": {}, "configuration_update": holding("reasoning", "text"),

		// Containers, with their network policies and skills.
		"auto":                {needs: codeExecution},
		"container_auto":      {needs: codeExecution},
		"container_reference": {needs: codeExecution},
		"inline":              {codeExecution, []string{"source"}},
		"disabled":            {},
		"allowlist":           {needs: urlFetch},
		"skill_reference":     {needs: storedState},

		"item_reference":        {needs: storedState},
		"web_search_call":       {webSearch, []string{"action", "results"}},
		"file_search_call":      {fileSearch, []string{"results"}},
		"code_interpreter_call": {codeExecution, []string{"outputs"}},
		"program":               {needs: codeExecution},
		"program_output":        {needs: codeExecution},
		"image_generation_call": {imageGeneration, []string{"error", "svg_usage"}},
		"tool_search_call":      {needs: toolSearch},
		"tool_search_output":    {needs: toolSearch},
		"mcp_list_tools":        {remoteTools, []string{"tools"}},
		"mcp_call":              {remoteTools, []string{"error"}},
		"mcp_approval_request":  {needs: remoteTools},
		"mcp_approval_response": {needs: remoteTools},
	},
}

var (
	chatFields = fields(`
		audio frequency_penalty function_call functions logit_bias logprobs max_completion_tokens max_tokens metadata
		modalities moderation n parallel_tool_calls presence_penalty prompt_cache_key prompt_cache_options
		prompt_cache_retention reasoning_effort response_format safety_identifier seed service_tier stop store stream
		stream_options temperature top_logprobs top_p user verbosity`,
		map[string]check{
			"messages":           (*inspection).content,
			"prediction":         (*inspection).content,
			"tools":              (*inspection).toolList,
			"tool_choice":        (*inspection).toolChoice,
			"web_search_options": needs(webSearch),
		})
	responseFields = fields(`
		context_management image include max_output_tokens max_tool_calls metadata moderation parallel_tool_calls
		prompt_cache_key prompt_cache_options prompt_cache_retention reasoning safety_identifier service_tier store
		stream stream_options temperature text top_logprobs top_p truncation user`,
		map[string]check{
			"input":                (*inspection).items,
			"instructions":         (*inspection).items,
			"tools":                (*inspection).toolList,
			"tool_choice":          (*inspection).toolChoice,
			"background":           (*inspection).background,
			"conversation":         needs(storedState),
			"previous_response_id": needs(storedState),
			"prompt":               needs(storedPrompts),
		})
	completionFields = fields(`
		best_of echo frequency_penalty logit_bias logprobs max_tokens n presence_penalty seed stop stream
		stream_options suffix temperature top_p user`,
		map[string]check{"prompt": (*inspection).content})
	embeddingFields = fields(`dimensions encoding_format user`, map[string]check{"input": (*inspection).content})
)

// items judges the input of a response, where an item with neither a type nor
// a role refers to a stored one.
func (in *inspection) items(v *value) *policy.Refusal {
	if refusal := in.content(v); refusal != nil {
		return refusal
	}
	return in.each(v, func(in *inspection, item *value) *policy.Refusal {
		if item.get("type") == nil && item.get("id") != nil && (item.get("role") == nil || item.get("content") == nil) {
			return in.needType(storedState, true, "item_reference")
		}
		return nil
	})
}

func (in *inspection) toolChoice(v *value) *policy.Refusal {
	if v.isString() {
		return in.needType(harmless, slices.Contains([]string{"auto", "none", "required"}, v.text()), v.text())
	}
	if v.get("type").text() != "allowed_tools" {
		return in.tool(v)
	}
	if refusal := plainKeys(v); refusal != nil {
		return refusal
	}
	return in.each(v, func(in *inspection, member *value) *policy.Refusal { return in.member(v, member) })
}

// background refuses work that would go on after the run is frozen.
func (*inspection) background(v *value) *policy.Refusal {
	if v.is("false") {
		return nil
	}
	return policy.Refuse(event.CausePolicy, "background responses are not allowed")
}

func responseCost(*value) (demand, *policy.Refusal) {
	// The provider refuses a max_output_tokens below 16.
	return demand{limits: []string{"max_output_tokens"}, least: 16, copies: 1}, nil
}

func chatCost(request *value) (demand, *policy.Refusal) {
	n, refusal := count(request.get("n"), 1)
	if refusal == nil {
		refusal = includeUsage(request)
	}
	return demand{limits: []string{"max_completion_tokens", "max_tokens"}, least: 1, copies: max(n, 1)}, refusal
}

func completionCost(request *value) (demand, *policy.Refusal) {
	d, refusal := chatCost(request)
	if refusal != nil {
		return d, refusal
	}
	bestOf, refusal := count(request.get("best_of"), 1)
	d.limits, d.copies = []string{"max_tokens"}, max(d.copies, bestOf)
	// An array of numbers is one prompt, in tokens.
	if prompt := request.get("prompt"); prompt.isArray() && len(prompt.items) > 0 && (prompt.items[0].isString() || prompt.items[0].isArray()) {
		d.copies *= uint64(len(prompt.items))
	}
	if request.get("max_tokens") == nil {
		request.set("max_tokens", []byte("16")) // the provider's default
	}
	return d, refusal
}

// includeUsage has a stream of completions end with its usage.
func includeUsage(request *value) *policy.Refusal {
	stream, options := request.get("stream"), request.get("stream_options")
	switch {
	case stream == nil || stream.is("false"):
		return nil
	case !stream.is("true") || options != nil && !options.isObject():
		return malformed("stream must be true or false, and stream_options an object")
	case options == nil:
		options = &value{raw: []byte("{}")}
	}
	if refusal := plainKeys(options); refusal != nil {
		return refusal
	}
	options.set("include_usage", []byte("true"))
	request.set("stream_options", options.raw)
	return nil
}
