package agents

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"amberlab/scenarios"
	"amberlab/vmm/gateway/secret"
)

// maxResponse bounds one turn as it is streamed.
const maxResponse = 128 << 20

// Client asks one model for turns.
type Client interface {
	// Answer makes one request. With an error, it returns as much as had come.
	Answer(ctx context.Context, c Context) (Message, error)
}

// Failure is an error that a server gave, or that came of reaching it.
type Failure struct {
	Err error
	// Passing says that it is worth asking again, and After when the server said to.
	Passing bool
	After   time.Duration
}

func (f *Failure) Error() string { return f.Err.Error() }

// Endpoint is all that a Client is made from. Key may be empty.
type Endpoint struct {
	*scenarios.Model
	Key  string
	HTTP *http.Client
}

var providers = map[string]func(Endpoint) Client{}

// Register adds a provider as the program starts. Their SDKs are slow to
// compile, so only the command links them, by importing the package sdk.
func Register(provider string, dial func(Endpoint) Client) { providers[provider] = dial }

// Dial returns a model's Client, and sends nothing.
func Dial(m *scenarios.Model, key string) (Client, error) {
	dial := providers[m.Provider]
	if dial == nil {
		return nil, fmt.Errorf("this program has no client for the provider %q (use the amberlab command)", m.Provider)
	}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, ForceAttemptHTTP2: true, TLSHandshakeTimeout: 30 * time.Second, IdleConnTimeout: time.Minute}
	if len(m.CA) > 0 {
		transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool()}
		transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(m.CA)
	}
	client := dial(Endpoint{m, key, &http.Client{
		Transport: bounded{transport},
		// A redirect would take the key along.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}})
	if key == "" {
		return client, nil
	}
	hidden, err := secret.New(key, "")
	if err != nil {
		return nil, fmt.Errorf("the secret %s: %w", m.Secret, err)
	}
	return discreet{client, hidden}, nil
}

type bounded struct{ http.RoundTripper }

func (b bounded) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := b.RoundTripper.RoundTrip(r)
	if err == nil {
		response.Body = http.MaxBytesReader(nil, response.Body, maxResponse)
	}
	return response, err
}

// discreet takes the key out of a turn once it is whole, since a stream may
// split an echo anywhere.
type discreet struct {
	Client
	key *secret.Secret
}

func (d discreet) Answer(ctx context.Context, c Context) (Message, error) {
	m, err := d.Client.Answer(ctx, c)
	texts := []*string{&m.Text, &m.Reasoning, &m.Model, &m.StopReason}
	for i := range m.Calls {
		texts = append(texts, &m.Calls[i].ID, &m.Calls[i].Tool, &m.Calls[i].Arguments)
	}
	for _, text := range texts {
		*text = d.redact(*text)
	}
	if m.Native = json.RawMessage(d.redact(string(m.Native))); !json.Valid(m.Native) {
		m.Native = nil
	}
	if err == nil {
		return m, nil
	}
	told := &Failure{}
	if failure, ok := errors.AsType[*Failure](err); ok {
		*told = *failure
	}
	told.Err = errors.New(d.redact(err.Error()))
	return m, told
}

func (d discreet) redact(text string) string {
	var out strings.Builder
	w := d.key.Redact(&out)
	// A Builder never fails.
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return out.String()
}
