package datasource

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
	"net/url"
	"strings"
	"time"

	"amberlab/monitor/clickhouse"
)

// maxAnswer is well over what `amberlab serve` sends.
const maxAnswer = 256 << 20

// serve queries through `amberlab serve`.
type serve struct {
	url    *url.URL
	key    string
	client *http.Client
}

func openServe(s settings) (source, error) {
	base := s.url
	if base.Scheme != "http" && base.Scheme != "https" {
		return nil, errors.New("the address of amberlab serve must start with http:// or https://")
	}
	if s.key == "" {
		return nil, errors.New("the data source has no key (make one with `amberlab keys create --role viewer`)")
	}
	transport := &http.Transport{MaxIdleConnsPerHost: 8, IdleConnTimeout: time.Minute}
	if strings.TrimSpace(s.CA) != "" {
		transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool()}
		if base.Scheme != "https" || !transport.TLSClientConfig.RootCAs.AppendCertsFromPEM([]byte(s.CA)) {
			return nil, errors.New("the CA certificate cannot be used (paste it as PEM, and start the address with https://)")
		}
	}
	// The key goes to the one address that was set.
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &serve{base.JoinPath("api/v1/query"), s.key, &http.Client{Transport: transport, CheckRedirect: stay}}, nil
}

func (s *serve) query(ctx context.Context, sql string) (*clickhouse.Result, error) {
	body, err := json.Marshal(clickhouse.Request{SQL: sql})
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+s.key)
	request.Header.Set("Content-Type", "application/json")
	response, err := s.client.Do(request)
	if err != nil {
		return nil, fmt.Errorf("reach amberlab serve: %w (check that it runs, and that Grafana's host can reach the address)", err)
	}
	defer response.Body.Close()

	var answer struct {
		clickhouse.Result
		Message string `json:"message"`
	}
	decoder := json.NewDecoder(io.LimitReader(response.Body, maxAnswer))
	decoder.UseNumber()
	err = decoder.Decode(&answer)
	switch status := response.StatusCode; {
	case err != nil || answer.Columns == nil && answer.Message == "":
		return nil, fmt.Errorf("%s answered %s, and not as amberlab serve does (check the address)", s.url, response.Status)
	case status == http.StatusBadRequest || status == http.StatusUnprocessableEntity:
		return nil, mistakef("%s", answer.Message)
	case status != http.StatusOK:
		return nil, fmt.Errorf("amberlab serve answered %s: %s", response.Status, answer.Message)
	}
	return &answer.Result, nil
}

func (s *serve) caveat() string {
	host := s.url.Hostname()
	if s.url.Scheme == "http" && host != "localhost" && !net.ParseIP(host).IsLoopback() {
		return "The key travels in the clear: use https."
	}
	return ""
}

func (s *serve) close() { s.client.CloseIdleConnections() }
