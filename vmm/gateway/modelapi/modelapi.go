// Package modelapi screens a guest's requests to a model provider.
//
// A provider will search, fetch URLs, run code and call remote tools for whoever
// asks, so its API is a way out. The Screen admits only the endpoints, fields,
// tools and kinds of content that it knows to do none of that, and those that
// its Config names. Requests are hostile. The provider is trusted to do what its
// API says and to report usage truly. The package does no I/O.
package modelapi

import (
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"amberlab/monitor/event"
	"amberlab/vmm/gateway/policy"
)

// Config describes one provider's API and what a guest may ask of it.
type Config struct {
	// Provider is anthropic or openai.
	Provider string
	// BasePath is the path of the base URL as the provider's SDK takes it:
	// usually empty for anthropic, and /v1 for openai.
	BasePath string
	// Models, unless empty, are the only models that a request may name.
	Models []string
	// Tools are what the provider may do for the guest: names such as
	// web-search, "type:T" for the type T of tool or content, and "field:F"
	// for a request's field F that the Screen does not know.
	Tools []string
	// Budget may be nil, or shared with other Screens.
	Budget *Budget
	// Transcript may be nil, or shared likewise.
	Transcript *Transcript
}

// provider is all that is known of one API.
type provider struct {
	// endpoints take a POST, and models is where a GET lists the models.
	endpoints map[string]*endpoint
	models    string
	// tools says what each type of tool needs, and parts each type of content.
	tools map[string]grant
	parts map[string]part
}

// endpoint is one kind of request.
type endpoint struct {
	fields map[string]check
	// cost is nil if the provider charges nothing.
	cost func(request *value) (demand, *policy.Refusal)
	// dialect is nil unless it is a conversation.
	dialect *dialect
}

var providers = map[string]*provider{"anthropic": anthropic, "openai": openai}

type screen struct {
	*provider
	base   string
	pinned []string
	named  named
	budget *Budget

	transcript *Transcript
}

// New returns the Screen that config describes. It gives a Meter only to a
// request that draws on a Budget.
func New(config Config) (policy.Screen, error) {
	api := providers[config.Provider]
	if api == nil {
		return nil, fmt.Errorf("unknown provider %q (use %s)", config.Provider, strings.Join(slices.Sorted(maps.Keys(providers)), " or "))
	}
	base := strings.TrimRight(config.BasePath, "/")
	if base != "" && base[0] != '/' {
		return nil, fmt.Errorf("the base path %q does not start with a slash", config.BasePath)
	}
	named, err := parseTools(config.Tools)
	if err != nil {
		return nil, err
	}
	return &screen{provider: api, base: base, pinned: slices.Clone(config.Models), named: named, budget: config.Budget, transcript: config.Transcript}, nil
}

func (s *screen) Admit(r *http.Request, body []byte) (policy.Admission, *policy.Refusal) {
	target, refusal := s.route(r, body)
	if refusal != nil || target == nil {
		return policy.Admission{}, refusal
	}
	if len(r.Header.Values("Content-Encoding")) > 0 {
		return policy.Admission{}, malformed("the body must have no content encoding")
	}
	request, err := parseObject(body)
	if err != nil {
		return policy.Admission{}, malformed("%v", err)
	}
	reading := inspection{screen: s}
	if refusal := reading.request(target, request); refusal != nil {
		return policy.Admission{}, refusal
	}
	// Under another type or charset, the same bytes could be another request.
	r.Header.Set("Content-Type", "application/json")
	admission := policy.Admission{Body: body}
	if s.budget != nil && target.cost != nil {
		admission, refusal = s.budget.admit(target, request, uint64(len(body)-reading.discount))
	}
	if refusal == nil && s.transcript != nil && target.dialect != nil {
		admission.Witness = s.transcript.witness(target.dialect, request)
	}
	return admission, refusal
}

var (
	// rerouting are headers with which some servers do other than the request line says.
	rerouting = []string{"Upgrade", "X-Http-Method-Override", "X-Http-Method", "X-Method-Override", "X-Original-Url", "X-Rewrite-Url"}
	// parameters are those that a query may have. Some servers merge others into the body.
	parameters = []string{"beta", "api-version", "limit", "after_id", "before_id"}
	modelID    = regexp.MustCompile(`^[A-Za-z0-9][\w.:@-]{0,199}$`)
)

// route returns the endpoint of r, or nil if r only asks about models.
func (s *screen) route(r *http.Request, body []byte) (*endpoint, *policy.Refusal) {
	for _, name := range rerouting {
		if len(r.Header.Values(name)) > 0 {
			return nil, policy.Refuse(event.CausePolicy, "the header %s is not allowed", name)
		}
	}
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, malformed("the query cannot be read")
	}
	for name := range query {
		if !slices.Contains(parameters, name) {
			return nil, policy.Refuse(event.CausePolicy, "the query parameter %.64q is not allowed", name)
		}
	}
	path, inside := strings.CutPrefix(r.URL.Path, s.base)
	inside = inside && !strings.Contains(strings.ToLower(r.URL.RawPath), "%2f")
	id, one := strings.CutPrefix(path, s.models+"/")
	switch {
	case inside && r.Method == http.MethodPost && s.endpoints[path] != nil:
		return s.endpoints[path], nil
	case inside && r.Method == http.MethodGet && len(body) == 0 && (path == s.models || one && modelID.MatchString(id)):
		return nil, nil
	}
	return nil, policy.Refuse(event.CausePolicy, "%.16s %.128q is not an allowed endpoint", r.Method, r.URL.Path)
}

func malformed(format string, args ...any) *policy.Refusal {
	return policy.Refuse(event.CauseMalformed, format, args...)
}
