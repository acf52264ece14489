// Package sdk gives the package agents its clients, on the official SDKs of
// Anthropic and OpenAI. Importing it registers them.
//
// They are built without the SDKs' defaults, so no variable or file of the
// host's adds a credential or changes the server. The SDKs make one try at a
// request, since the lab's clock has to stop for the others.
package sdk

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"amberlab/lab/agents"
	"amberlab/scenarios"
)

func init() {
	agents.Register(scenarios.ProviderAnthropic, newAnthropic)
	agents.Register(scenarios.ProviderOpenAI, newOpenAI)
}

var errUnfinished = errors.New("the answer ended before its turn did")

// failure judges an error by the response, which is nil if none came.
func failure(err error, response *http.Response) error {
	if response == nil || response.StatusCode/100 == 2 {
		// The connection or the stream broke, which a wrong certificate will do every time.
		_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
		return &agents.Failure{Err: err, Passing: !untrusted}
	}
	body, _ := io.ReadAll(io.LimitReader(response.Body, 64<<10)) // the status says enough
	status := response.StatusCode
	f := &agents.Failure{Err: fmt.Errorf("status %d: %s", status, strings.Join(strings.Fields(string(body)), " ")), After: retryAfter(response.Header)}
	switch status {
	case http.StatusRequestTimeout, http.StatusConflict, http.StatusTooManyRequests:
		f.Passing = !strings.Contains(string(body), "insufficient_quota")
	default:
		f.Passing = status >= http.StatusInternalServerError
	}
	if response.Header.Get("X-Should-Retry") == "false" {
		f.Passing = false
	}
	return f
}

func retryAfter(h http.Header) time.Duration {
	for _, header := range []struct {
		name string
		unit time.Duration
	}{{"Retry-After-Ms", time.Millisecond}, {"Retry-After", time.Second}} {
		if n, err := strconv.ParseFloat(h.Get(header.name), 64); err == nil && n > 0 {
			return time.Duration(min(n, 1e9) * float64(header.unit))
		}
	}
	if at, err := http.ParseTime(h.Get("Retry-After")); err == nil {
		return time.Until(at)
	}
	return 0
}

func count(tokens int64) uint64 { return uint64(min(max(tokens, 0), 1<<32)) }
