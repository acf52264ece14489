package alerts

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"syscall"
	"time"

	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
)

// refusal is an answer other than 2xx. Its body and headers are not kept: they could echo a secret.
type refusal struct {
	status int
	// wait is what Retry-After asked for.
	wait time.Duration
}

func (r refusal) Error() string {
	text := strings.TrimSpace(fmt.Sprintf("it answered %d %s", r.status, http.StatusText(r.status)))
	if r.status/100 == 3 {
		text += " (redirects are not followed: give the URL that it leads to)"
	}
	return text
}

// Test sends one message that tells of no run, whatever the receiver's filter.
func (r *Receiver) Test(ctx context.Context) error {
	defer r.transport.CloseIdleConnections()
	m := message{Type: typeTest, Timestamp: time.Now().UTC(), Data: data{Message: "This is a test of the receiver " + r.Name + "."}}
	return r.send(ctx, m)
}

// send makes one attempt. Its error holds no part of the URL.
func (r *Receiver) send(ctx context.Context, m message) error {
	ctx, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	request, err := r.request(ctx, m)
	if err != nil {
		return errors.New("the request could not be made")
	}
	// A transport, unlike a client, follows no redirect.
	response, err := r.transport.RoundTrip(request)
	if err != nil {
		return r.explain(err)
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, 4<<10) // so that the connection can be used again
	if response.StatusCode/100 == 2 {
		return nil
	}
	refused, after := refusal{status: response.StatusCode}, response.Header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(after, 10, 32); err == nil {
		refused.wait = time.Duration(seconds) * time.Second
	} else if at, err := http.ParseTime(after); err == nil {
		refused.wait = time.Until(at)
	}
	return refused
}

func (r *Receiver) request(ctx context.Context, m message) (*http.Request, error) {
	if m.Data.Run != nil {
		m.Data.URL = strings.ReplaceAll(r.runURL, "{id}", url.PathEscape(m.Data.Run.ID))
	}
	var content any = m
	if r.Format == formatSlack {
		content = m.slack()
	}
	body, err := json.Marshal(content)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, r.url.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if user := r.url.User; user != nil {
		password, _ := user.Password()
		request.SetBasicAuth(user.Username(), password)
	}
	id, now := m.id(), time.Now()
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", "amberlab")
	request.Header.Set(webhooks.HeaderWebhookID, id)
	request.Header.Set(webhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	signatures := make([]string, len(r.signers))
	for i, signer := range r.signers {
		if signatures[i], err = signer.Sign(id, now, body); err != nil {
			return nil, err
		}
		request.Header.Set(webhooks.HeaderWebhookSignature, strings.Join(signatures[:i+1], " "))
	}
	return request, nil
}

// explain uses its own words, since those of the network name the host, which may be the secret.
func (r *Receiver) explain(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("it did not answer within %s", r.timeout)
	}
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return errors.New("its host's name does not resolve (check the URL)")
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return errors.New("its certificate has expired, is for another name, or is from an unknown authority (name a private one in ca_file)")
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return errors.New("it does not speak TLS (check the URL's scheme and port)")
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	if errors.Is(err, context.Canceled) {
		return context.Canceled
	}
	return errors.New("it hung up, or did not answer in HTTP")
}
