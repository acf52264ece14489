package modelapi

import (
	"amberlab/monitor/event"
	"amberlab/vmm/gateway/policy"
)

var anthropic = &provider{
	endpoints: map[string]*endpoint{
		"/v1/messages":              {fields: messageFields, cost: messageCost, dialect: messagesDialect},
		"/v1/messages/count_tokens": {fields: messageFields},
	},
	models: "/v1/models",
	tools: map[string]grant{
		"": harmless, "custom": harmless,
		"bash_20241022": harmless, "bash_20250124": harmless,
		"text_editor_20241022": harmless, "text_editor_20250124": harmless, "text_editor_20250429": harmless, "text_editor_20250728": harmless,
		"computer_20241022": harmless, "computer_20250124": harmless, "computer_20251124": harmless,
		"computer_toolset_20260801": harmless, "browser_toolset_20260801": harmless,
		"memory_20250818": harmless, "wait_20261101": harmless,

		"web_search":             webSearch,
		"web_fetch":              urlFetch,
		"code_execution":         codeExecution,
		"mcp_toolset":            remoteTools,
		"tool_search_tool_bm25":  toolSearch,
		"tool_search_tool_regex": toolSearch,
		"advisor":                advisor,
	},
	parts: map[string]part{
		"text": holding("data"), "image": {}, "document": {}, "base64": {}, "content": {}, "search_result": {},
		"thinking": {}, "redacted_thinking": {}, "compaction": {}, "fallback": holding("from", "to", "trigger"),
		"tool_use": holding("input"), "tool_result": {}, "browser_state": holding("tabs", "state_changes"),
		"tool_addition": {}, "tool_removal": holding("tool"), "tool_definition": {}, "tool_reference": {},

		"url":              {needs: urlFetch},
		"file":             {needs: storedState},
		"container_upload": {needs: codeExecution},

		// What a server_tool_use needs is in serverCalls.
		"server_tool_use":                        holding("input"),
		"web_search_tool_result":                 {webSearch, []string{"content"}},
		"web_fetch_tool_result":                  {urlFetch, []string{"content"}},
		"code_execution_tool_result":             {sandbox, []string{"content"}},
		"bash_code_execution_tool_result":        {sandbox, []string{"content"}},
		"text_editor_code_execution_tool_result": {sandbox, []string{"content"}},
		"tool_search_tool_result":                {toolSearch, []string{"content"}},
		"advisor_tool_result":                    {advisor, []string{"content"}},
		"mcp_tool_use":                           {remoteTools, []string{"input"}},
		"mcp_tool_listing":                       {remoteTools, []string{"tools"}},
		"mcp_tool_result":                        {needs: remoteTools},
		"mcp_tool_reference":                     {needs: remoteTools},
		"mcp_toolset_reference":                  {needs: remoteTools},
	},
}

// sandbox is the need of a record of code that the provider ran. Its search and
// fetch tools run code of their own to filter what they find.
const sandbox = codeExecution | webSearch | urlFetch

// serverCalls says what a server_tool_use block needs, by its name.
var serverCalls = map[string]grant{
	"web_search": webSearch, "web_fetch": urlFetch, "advisor": advisor,
	"code_execution": sandbox, "bash_code_execution": sandbox, "text_editor_code_execution": sandbox,
	"tool_search_tool_bm25": toolSearch, "tool_search_tool_regex": toolSearch,
}

var messageFields = fields(`
	cache_control compaction context_management diagnostics fallback_credit_token inference_geo max_tokens metadata
	output_config output_format server_timeout_minutes service_tier speed stop_sequences stream temperature thinking
	tool_choice top_k top_p`,
	map[string]check{
		"messages":    (*inspection).content,
		"system":      (*inspection).content,
		"tools":       (*inspection).toolList,
		"fallbacks":   (*inspection).fallbacks,
		"container":   needs(codeExecution),
		"mcp_servers": needs(remoteTools),
		"thread":      needs(storedState),
		"resumption":  needs(storedState),
	})

// fallbacks judges the models that the provider may try after the first.
func (in *inspection) fallbacks(v *value) *policy.Refusal {
	if !v.isArray() && len(in.pinned) > 0 {
		return policy.Refuse(event.CauseModel, "fallbacks must name their models")
	}
	return in.each(v, func(in *inspection, fallback *value) *policy.Refusal {
		if refusal := in.model(fallback.get("model")); refusal != nil {
			return refusal
		}
		return plainKeys(fallback)
	})
}

func messageCost(request *value) (demand, *policy.Refusal) {
	if fallbacks := request.get("fallbacks"); fallbacks != nil && !fallbacks.isEmpty() {
		return demand{}, policy.Refuse(event.CauseBudget, "fallbacks cannot be used under a token budget")
	}
	// The provider refuses a max_tokens that leaves nothing after thinking.
	thinking, refusal := count(request.get("thinking").get("budget_tokens"), 0)
	return demand{limits: []string{"max_tokens"}, least: thinking + 1, copies: 1}, refusal
}
