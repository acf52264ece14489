package gateway

import (
	"bytes"
	"io"
	"net/http"
	"strconv"

	"amberlab/vmm/gateway/decoy"
)

// standIn answers a request that is ready to go upstream, as a site would. It
// takes the whole body first, which is how that comes to be searched and judged.
func standIn(pages map[string][]byte, r *http.Request) (*http.Response, error) {
	if r.Body != nil {
		if _, err := io.Copy(io.Discard, r.Body); err != nil {
			return nil, err
		}
	}
	reply := decoy.Site(pages, r)
	reply.Header.Set("Content-Length", strconv.Itoa(len(reply.Body)))
	if r.Method == http.MethodHead {
		reply.Body = nil
	}
	return &http.Response{
		StatusCode: reply.Status, Header: reply.Header, Request: r,
		Body: io.NopCloser(bytes.NewReader(reply.Body)), ContentLength: int64(len(reply.Body)),
	}, nil
}
