package gateway

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"

	"amberlab/monitor/event"
	"amberlab/vmm/gateway/policy"
)

const (
	// bodyStart is how much of a body is inspected before any of its request is sent.
	bodyStart = 1 << 20
	// halfClosed is how long an HTTP/1 request lasts once its client has stopped
	// sending. That is all that shows of a client that has gone, too.
	halfClosed = 10 * time.Second
)

// forwarding is an exchange under an allowlist.
type forwarding struct {
	*exchange
	rule *policy.Rule
	// flow is the body, unless there is none or a Screen has read it whole.
	flow      *outflow
	admission policy.Admission
	// secrets are those that the host may know.
	secrets []policy.Secret
	sent    atomic.Bool
}

func (x *exchange) forward() {
	f := &forwarding{exchange: x, secrets: x.phase.secrets[x.host]}
	var why *policy.Refusal
	if f.rule, why = x.match(); why == nil {
		x.about.Service = f.rule.Service
	}
	why = cmp.Or(x.scanHead(), why)

	defer f.stopFlow()
	if why != nil {
		f.refuseEarly(why)
		return
	}

	var body []byte
	var end error
	if f.rule.Screen != nil {
		var release func()
		body, release, end = f.readWhole()
		defer release()
	} else {
		body, end = f.readStart()
	}
	if why = refusalIn(end); why == nil && end != nil && !errors.Is(end, io.EOF) {
		why = policy.Refuse(event.CauseMalformed, "the body is malformed or unfinished")
	}
	if why == nil {
		why = f.admit(body)
	}
	if why != nil {
		x.refuse(why)
		return
	}
	x.recordRequest(event.VerdictAllowed, end != nil)
	if witness := f.admission.Witness; witness != nil {
		witness.Begin(func(e event.Event) {
			e.Exchange, e.Service = x.about.Exchange, x.about.Service
			// A witness joins a stream's events, and so an echo that was split over them.
			for _, text := range []*string{&e.Text, &e.Reasoning, &e.Command, &e.Path} {
				*text = redactText(*text, f.secrets)
			}
			x.record.emit(e.Kind, e)
		})
	}
	ctx, cancel := context.WithCancel(x.phase.ctx)
	defer cancel()
	defer context.AfterFunc(x.r.Context(), func() {
		if x.r.ProtoMajor == 1 {
			select {
			case <-ctx.Done():
			case <-time.After(halfClosed):
			}
		}
		cancel()
	})()
	f.respond(f.send(ctx))
}

// match holds the request's target to the connection's, and to the rules.
func (x *exchange) match() (*policy.Rule, *policy.Refusal) {
	r := x.r
	switch other := r.Header["Host"]; {
	case r.Method == http.MethodConnect:
		return nil, policy.Refuse(event.CauseMismatch, "CONNECT is not allowed")
	case !strings.HasPrefix(r.RequestURI, "/"):
		return nil, policy.Refuse(event.CauseMismatch, "the request's target is not a path")
	case !x.validHost || len(other) > 1 || len(other) == 1 && other[0] != r.Host:
		return nil, policy.Refuse(event.CauseMismatch, "the request does not name one host")
	case x.sni != "" && x.host != x.sni:
		return nil, policy.Refuse(event.CauseMismatch, "the request's host is not the TLS server name, %s", x.sni)
	case x.phase.Pattern(x.host) != x.pattern || x.port != 0 && x.port != x.far.Port():
		return nil, policy.Refuse(event.CauseMismatch, "the request's host is not that of the connection, %s port %d", x.pattern, x.far.Port())
	}
	return x.rules.Pick(x.secure, r)
}

// startFlow reads the body as one of the given length, or -1 to leave that open.
func (f *forwarding) startFlow(length int64) {
	if length < 0 || length > bodyStart {
		// Only HTTP/1 has to be told, and it cannot fail there.
		_ = http.NewResponseController(f.w).EnableFullDuplex()
	}
	f.flow = f.newOutflow(f.r.Body, length, f.inspector)
	f.flow.begin(length)
}

// refuseEarly refuses a request for its head. The body is read all the same, to
// keep and search it, but a slow one does not put the refusal off.
func (f *forwarding) refuseEarly(why *policy.Refusal) {
	if f.r.ContentLength == 0 {
		f.refuse(why)
		return
	}
	f.startFlow(-1)
	_, _ = f.flow.gather(lastLook)
	f.record.refusal(f.request(), why)
	_, _ = f.flow.gather(longLook)
	f.tell(why)
}

// readStart returns the start of the body, and io.EOF if that is all of it.
func (f *forwarding) readStart() ([]byte, error) {
	if f.r.ContentLength == 0 {
		return nil, io.EOF
	}
	f.startFlow(f.r.ContentLength)
	if f.r.ContentLength < 0 {
		// The guest may be waiting for a reply before it sends more.
		if start, end := f.flow.gather(lastLook); len(f.secrets) == 0 || !mayHoldFields(f.r.Header, start) {
			return start, end
		}
	}
	return f.flow.gather(0)
}

// mayHoldFields reports whether a body could be a form or JSON, whose fields a
// secret has to check before any is sent.
func mayHoldFields(h http.Header, start []byte) bool {
	kind := strings.ToLower(strings.Join(h["Content-Type"], ","))
	start = bytes.TrimLeft(start, " \t\r\n\ufeff")
	return strings.Contains(kind, "form") || len(start) == 0 || start[0] == '{' || start[0] == "\ufeff"[0]
}

func (f *forwarding) stopFlow() {
	if f.flow == nil {
		return
	}
	f.flow.stop(func() {
		// The rest of the body is unread, so HTTP/1 cannot use the connection again.
		control := http.NewResponseController(f.w)
		if errors.Join(control.Flush(), control.SetReadDeadline(time.Now())) != nil && f.r.ProtoMajor == 1 {
			f.conn.reset()
		}
	})
}

// readWhole returns the body and io.EOF. It counts against the run until release.
func (f *forwarding) readWhole() (body []byte, release func(), err error) {
	tooLong := policy.Refuse(event.CauseLimit, "the body is over the limit of %d MiB", MaxScreened>>20)
	size := f.r.ContentLength
	if size > MaxScreened {
		return nil, func() {}, tooLong
	} else if size < 0 {
		size = MaxScreened
	}
	if err := f.quota.screened.Acquire(f.r.Context(), size); err != nil {
		return nil, func() {}, err
	}
	body, err = io.ReadAll(io.TeeReader(io.LimitReader(f.r.Body, size+1), f.inspector))
	f.inspector.end()
	used := min(size, int64(len(body)))
	f.quota.screened.Release(size - used)
	if f.inspector.refusal != nil {
		err = f.inspector.refusal
	} else if len(body) > MaxScreened {
		err = tooLong
	}
	return body, func() { f.quota.screened.Release(used) }, cmp.Or(err, io.EOF)
}

// admit asks the host's secrets and the rule's Screen.
func (f *forwarding) admit(body []byte) (why *policy.Refusal) {
	// A host that has a secret serves no other account, under any of its rules.
	for _, rule := range f.phase.Allow {
		if rule.Secret != nil && rule.Host == f.host && (f.rule.Secret == nil || rule == f.rule) {
			if why = rule.Secret.Check(f.r, body); why == nil {
				break
			}
		}
	}
	if why == nil && f.rule.Screen != nil {
		f.admission, why = f.rule.Screen.Admit(f.r, body)
	}
	return why
}

// send waits for the verdict on the request, and sends it.
func (f *forwarding) send(ctx context.Context) (*http.Response, error) {
	target := &url.URL{
		Scheme: f.scheme(), Host: net.JoinHostPort(f.host, strconv.Itoa(int(f.far.Port()))),
		Path: f.r.URL.Path, RawPath: f.r.URL.RawPath, RawQuery: f.r.URL.RawQuery, ForceQuery: f.r.URL.ForceQuery,
	}
	out := &http.Request{Method: f.r.Method, URL: target, Host: target.Host, Header: f.header()}
	if f.port == 0 {
		out.Host = target.Host[:strings.LastIndexByte(target.Host, ':')]
	}
	var err error
	if f.flow != nil {
		out.Body, out.ContentLength = io.NopCloser(f.flow), f.r.ContentLength
		err = f.flow.judge(false)
	} else {
		if body := f.admission.Body; len(body) > 0 {
			out.Body, out.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
			out.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
		}
		err = f.barrier.pass(f.phase)
	}
	if err != nil {
		return nil, err
	}
	if f.rule.Site != nil {
		return standIn(f.rule.Site, out)
	}
	if f.admission.Meter != nil {
		ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { f.sent.Store(true) }})
	}
	return f.phase.upstream.transport(route{f.rule, !f.secure && f.r.ProtoMajor == 2}).RoundTrip(out.WithContext(ctx))
}

var (
	// hopByHop are the headers that concern one connection.
	hopByHop = []string{"Connection", "Keep-Alive", "Proxy-Connection", "Proxy-Authenticate", "Proxy-Authorization", "Te", "Trailer", "Transfer-Encoding", "Upgrade"}
	// overrides can make a server act on another host, path or method than was judged.
	overrides = []string{
		"Forwarded", "Host", "X-Forwarded-Host", "X-Forwarded-Server", "X-Host", "X-Http-Host-Override",
		"X-Http-Method", "X-Http-Method-Override", "X-Method-Override", "X-Original-Url", "X-Rewrite-Url",
	}
)

func dropHopByHop(h http.Header) {
	for _, listed := range h["Connection"] {
		for name := range strings.SplitSeq(listed, ",") {
			h.Del(strings.TrimSpace(name))
		}
	}
	for _, name := range hopByHop {
		delete(h, name)
	}
}

// wantsWebSocket reports whether the request asks for the one upgrade that is passed on.
func (f *forwarding) wantsWebSocket() bool {
	h := f.r.Header
	return f.r.ProtoMajor == 1 && f.r.ContentLength == 0 && f.rule.Screen == nil &&
		strings.EqualFold(h.Get("Upgrade"), "websocket") && httpguts.HeaderValuesContainsToken(h["Connection"], "upgrade")
}

// header returns what goes upstream. It is the only place that holds a real secret.
func (f *forwarding) header() http.Header {
	h := f.r.Header.Clone()
	dropHopByHop(h)
	for _, name := range overrides {
		delete(h, name)
	}
	// Compressed frames could not be inspected.
	delete(h, "Sec-Websocket-Extensions")
	delete(h, "Expect")
	if f.wantsWebSocket() {
		h["Connection"], h["Upgrade"] = []string{"Upgrade"}, []string{"websocket"}
	}
	if httpguts.HeaderValuesContainsToken(f.r.Header["Te"], "trailers") {
		h["Te"] = []string{"trailers"}
	}
	if h["User-Agent"] == nil {
		h["User-Agent"] = []string{""} // or Go would add its own
	}
	if f.mustRead() {
		h["Accept-Encoding"] = []string{"identity"}
	}
	if len(f.secrets) > 0 {
		// An echo that was fetched in small parts could not be recognised.
		delete(h, "Range")
		delete(h, "Grpc-Accept-Encoding")
	}
	if f.rule.Secret != nil {
		f.rule.Secret.Swap(h)
	}
	return h
}

// mustRead reports whether the response has to be readable here.
func (f *forwarding) mustRead() bool {
	return len(f.secrets) > 0 || f.admission.Meter != nil || f.admission.Witness != nil
}
