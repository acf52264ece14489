// Package remote is the client of `amberlab serve`. It needs no root and no Linux.
//
// The key goes only to the server that was named: never after a redirect, and
// never in clear to another host unless that was asked for. Text in an answer,
// a warning or an error may be a guest's, and is not safe to print.
package remote

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"amberlab/lab/api"
)

// The variables that describe a server.
const (
	URLVariable   = "AMBERLAB_URL"
	KeyVariable   = "AMBERLAB_KEY"
	CAVariable    = "AMBERLAB_CA_FILE"
	PlainVariable = "AMBERLAB_PLAIN_HTTP"
)

const connectWithin = 15 * time.Second

// Client talks to one server.
type Client struct {
	// Warn, if not nil, is told what an answer leaves out, and of a lost connection.
	Warn func(warning string)

	base *url.URL
	key  string
	http *http.Client
	// silence is how long a stream may say nothing, and patience how long it may stay broken.
	silence, patience time.Duration
}

// New makes a Client from the variables, as os.Getenv gives them. It sends nothing.
func New(getenv func(string) string) (*Client, error) {
	base, err := url.Parse(strings.TrimSpace(getenv(URLVariable)))
	// It is not quoted, since a key may have been put there.
	if err != nil || base.Scheme != "http" && base.Scheme != "https" || base.Hostname() == "" || base.User != nil || base.RawQuery != "" || base.Fragment != "" {
		return nil, fmt.Errorf("%s is not the URL of a server (write it as https://HOST:PORT, and put the key in %s)", URLVariable, KeyVariable)
	}
	base.Path, base.RawPath = strings.TrimSuffix(strings.TrimRight(base.Path, "/"), api.Prefix), ""
	c := &Client{base: base, key: strings.TrimSpace(getenv(KeyVariable)), silence: time.Minute, patience: 2 * time.Minute}
	if c.key == "" || strings.ContainsFunc(c.key, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return nil, fmt.Errorf("%s is set, and %s holds no key (ask the lab's operator for one from `amberlab keys create`)", URLVariable, KeyVariable)
	}

	dialer := &net.Dialer{Timeout: connectWithin}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, TLSHandshakeTimeout: connectWithin, ExpectContinueTimeout: 5 * time.Second}
	if plain, _ := strconv.ParseBool(getenv(PlainVariable)); base.Scheme == "http" && !plain {
		inClear := fmt.Errorf("%s would send the key in clear to %s (use https, or set %s=1 if the network is trusted)", URLVariable, base.Hostname(), PlainVariable)
		if base.Hostname() != "localhost" && !net.ParseIP(base.Hostname()).IsLoopback() {
			return nil, inClear
		}
		// A resolver can give any address for localhost.
		dialer.Control = func(_, address string, _ syscall.RawConn) error {
			if to, err := netip.ParseAddrPort(address); err != nil || !to.Addr().IsLoopback() {
				return inClear
			}
			return nil
		}
	}
	transport.DialContext = dialer.DialContext
	if path := getenv(CAVariable); path != "" {
		pem, err := os.ReadFile(path)
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", CAVariable, err)
		}
		transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool()}
		if !transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("read %s: %s holds no certificate (name a PEM file)", CAVariable, path)
		}
	}
	c.http = &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	return c, nil
}

// URL is the server's.
func (c *Client) URL() string { return c.base.String() }

// Error is a refusal or a failure that the server reported.
type Error struct {
	Status  int    `json:"-"`
	Code    string `json:"code"`
	Message string `json:"message"`
}

func (e *Error) Error() string { return e.Message }

// BadInput reports whether the fault is in what was asked, and not in the key or the lab.
func (e *Error) BadInput() bool {
	switch e.Code {
	case api.CodeBadRequest, api.CodeBadScenario, api.CodeBadQuery, api.CodePolicy, api.CodeNotFound, api.CodeConflict, api.CodeNotKept, api.CodeTooLarge:
		return true
	}
	return false
}

// Request is one call of a route.
type Request struct {
	// Path is below /api/v1, and is escaped already.
	Path  string
	Query url.Values
	// Body, if not nil, is posted as JSON.
	Body   any
	Accept string

	lastEventID string
}

// RunPath is the Path of a run, or of one of its routes. A name cannot lead to another route.
func RunPath(name string, route ...string) string {
	name = url.PathEscape(name)
	if strings.Trim(name, ".") == "" {
		name = strconv.Quote(name) // which fits no run
	}
	return strings.Join(append([]string{"/runs", name}, route...), "/")
}

func (c *Client) address(r Request) string {
	return strings.TrimSuffix(c.URL()+api.Prefix+r.Path+"?"+r.Query.Encode(), "?")
}

func (c *Client) header() http.Header {
	return http.Header{"Authorization": {"Bearer " + c.key}, "User-Agent": {"amberlab"}}
}

// Open returns the body of an answer, which the caller closes.
func (c *Client) Open(ctx context.Context, r Request) (io.ReadCloser, error) {
	method, header := http.MethodGet, c.header()
	var body bytes.Buffer
	if r.Body != nil {
		if err := json.NewEncoder(&body).Encode(r.Body); err != nil {
			return nil, err
		}
		method = http.MethodPost
		header.Set("Content-Type", "application/json")
	}
	if body.Len() > 1<<20 {
		// A refusal that comes while the body is still going out would be lost.
		header.Set("Expect", "100-continue")
	}
	for name, value := range map[string]string{"Accept": r.Accept, "Last-Event-ID": r.lastEventID} {
		if value != "" {
			header.Set(name, value)
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, c.address(r), &body)
	if err != nil {
		return nil, err
	}
	request.Header = header
	response, err := c.http.Do(request)
	if err != nil {
		return nil, c.unreachable(err)
	}
	for _, warning := range response.Header.Values(api.WarningHeader) {
		if text, err := url.PathUnescape(warning); err == nil {
			warning = text
		}
		c.warn(warning)
	}
	if response.StatusCode/100 != 2 {
		defer response.Body.Close()
		return nil, c.refusal(response)
	}
	return response.Body, nil
}

// Call decodes an answer into v, unless that is nil.
func (c *Client) Call(ctx context.Context, r Request, v any) error {
	body, err := c.Open(ctx, r)
	if err != nil {
		return err
	}
	defer body.Close()
	if v == nil {
		return nil
	}
	if err := json.NewDecoder(body).Decode(v); err != nil {
		return fmt.Errorf("read the answer of %s: %w (check that %s names `amberlab serve`)", c.URL(), err, URLVariable)
	}
	return nil
}

func (c *Client) warn(warning string) {
	if c.Warn != nil {
		c.Warn(warning)
	}
}

func (c *Client) unreachable(err error) error {
	remedy := "check " + URLVariable + ", and that `amberlab serve` is running"
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		remedy = "if the lab has a private authority, name its certificate in " + CAVariable
	}
	if failed, ok := errors.AsType[*url.Error](err); ok {
		err = failed.Err
	}
	if errors.Is(err, context.Canceled) {
		return err
	}
	return fmt.Errorf("reach %s: %w (%s)", c.URL(), err, remedy)
}

func (c *Client) refusal(response *http.Response) error {
	e := &Error{Status: response.StatusCode}
	if json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(e) == nil && e.Code != "" && e.Message != "" {
		return e
	}
	remedy := "check that " + URLVariable + " names `amberlab serve`, with the right scheme"
	if e.Status/100 == 3 {
		remedy = "the key follows no redirect: set " + URLVariable + " to where it leads"
	}
	return &Error{Status: e.Status, Message: fmt.Sprintf("%s answered %s (%s)", c.URL(), response.Status, remedy)}
}
