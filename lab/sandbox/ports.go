//go:build linux

package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"math"
	"net"
	"net/http"
	"net/http/httputil"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"amberlab/envd/wire"
)

// Dial connects to a port of a machine's loopback, from inside its workload. ctx bounds
// only that. While the connection is open the sandbox is not idle, and a pause ends it.
func (s *Sandbox) Dial(ctx context.Context, machine string, port int) (net.Conn, error) {
	if port < 1 || port > math.MaxUint16 {
		return nil, errorf(ErrInvalid, "%d is no port (give 1 to %d)", port, math.MaxUint16)
	}
	ours, theirs := net.Pipe()
	h, err := s.openHelper(ctx, operation{as: As{Machine: machine}, name: wire.OpDial, path: strconv.Itoa(port), input: ending{theirs}})
	if refusal, ok := errors.AsType[*FileError](err); ok {
		err = errorf(ErrPortClosed, "nothing answers on port %d of sandbox %s: %v (have the server listen on 127.0.0.1 or on every address)", port, s.id, refusal)
	}
	if err != nil {
		return nil, errors.Join(err, theirs.Close())
	}
	go func() {
		_, _ = io.Copy(theirs, h) // to the client, any end is the connection's
		_ = theirs.Close()
		h.close()
	}()
	return conn{ours, h}, nil
}

// ending takes any failure for the end.
type ending struct{ io.Reader }

func (e ending) Read(p []byte) (int, error) {
	n, err := e.Reader.Read(p)
	if err != nil {
		err = io.EOF
	}
	return n, err
}

type conn struct {
	net.Conn
	helper *helper
}

func (c conn) Close() error {
	c.helper.close()
	return c.Conn.Close()
}

// credential matches a key or a token of this lab's.
var credential = regexp.MustCompile(`amb_[0-9a-f]{12}_[0-9a-f]{64}|` + TokenPrefix + `[a-z0-9]{20}_[0-9a-f]{64}`)

var (
	// privateHeaders are the server's own, or may have been set for its origin by a proxy before it.
	privateHeaders = []string{"Authorization", "Proxy-Authorization", "Cookie", "X-Api-Key", "X-Access-Token", "E2b-Traffic-Access-Token"}
	// answerHeaders say what an answer is. Many others would act on the server's whole origin, as Set-Cookie does.
	answerHeaders = []string{
		"Accept-Ranges", "Allow", "Connection", "Content-Disposition", "Content-Encoding", "Content-Language", "Content-Length", "Content-Range", "Content-Type",
		"Date", "Etag", "Last-Modified", "Location", "Retry-After", "Server", "Upgrade", "Vary",
		"Sec-Websocket-Accept", "Sec-Websocket-Extensions", "Sec-Websocket-Protocol", "Grpc-Status", "Grpc-Message", "Mcp-Session-Id",
	}
)

// Proxy answers a request for r.URL from a port of a machine, a WebSocket included. No
// credential of the lab's reaches the guest, and a browser gives the answer an origin of its
// own, with no scripts. If it returns an error, it has written nothing.
func (s *Sandbox) Proxy(w http.ResponseWriter, r *http.Request, machine string, port int) (err error) {
	if credential.MatchString(r.URL.Path + "?" + r.URL.RawQuery) {
		return errorf(ErrInvalid, "the URL holds a key or a token, which the guest must not see (send it as a header)")
	}
	proxy := httputil.ReverseProxy{
		Transport: &http.Transport{
			DialContext:       func(context.Context, string, string) (net.Conn, error) { return s.Dial(r.Context(), machine, port) },
			DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: 64 << 10,
		},
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme, p.Out.URL.Host, p.Out.Host = "http", fmt.Sprint("localhost:", port), ""
			hideCredentials(p.Out.Header)
		},
		ModifyResponse: func(answer *http.Response) error {
			for name := range answer.Header {
				own := strings.HasPrefix(name, "X-") && !slices.ContainsFunc([]string{"X-Accel-", "X-Sendfile", "X-Content-Type-", "X-Frame-"}, func(p string) bool { return strings.HasPrefix(name, p) })
				if !own && !slices.Contains(answerHeaders, name) {
					delete(answer.Header, name)
				}
			}
			for name, value := range map[string]string{
				"Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'; sandbox", "X-Content-Type-Options": "nosniff", "Cache-Control": "no-store",
			} {
				w.Header().Del(name)
				answer.Header.Set(name, value)
			}
			// A client that followed it would take its credential to another of the server's routes.
			if to := answer.Header.Get("Location"); to != "" && answer.StatusCode/100 == 3 {
				answer.Header.Del("Location")
				answer.Header.Set("X-Guest-Location", to)
			}
			answer.Trailer = nil
			return nil
		},
		FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, failure error) { err = failure },
	}
	proxy.ServeHTTP(noHints{w}, r)
	if err == nil || is[kindError](err) || is[*FrozenError](err) || is[*http.MaxBytesError](err) || r.Context().Err() != nil {
		return err
	} else if why := s.Err(); why != nil {
		return why
	}
	return errorf(ErrPortClosed, "port %d of sandbox %s gave no HTTP answer: %.200q", port, s.id, err)
}

func hideCredentials(header http.Header) {
	var protocols []string
	for protocol := range strings.SplitSeq(strings.Join(header.Values("Sec-WebSocket-Protocol"), ","), ",") {
		if protocol = strings.TrimSpace(protocol); protocol != "" && !credential.MatchString(protocol) {
			protocols = append(protocols, protocol)
		}
	}
	if header.Del("Sec-WebSocket-Protocol"); protocols != nil {
		header.Set("Sec-WebSocket-Protocol", strings.Join(protocols, ", "))
	}
	for name, values := range header {
		if slices.Contains(privateHeaders, name) || slices.ContainsFunc(values, credential.MatchString) {
			delete(header, name)
		}
	}
}

// noHints drops interim answers, whose headers ModifyResponse does not see.
type noHints struct{ http.ResponseWriter }

func (w noHints) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w noHints) WriteHeader(status int) {
	if status >= http.StatusOK {
		w.ResponseWriter.WriteHeader(status)
	}
}
