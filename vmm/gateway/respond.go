package gateway

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"

	"amberlab/monitor/event"
	"amberlab/vmm/gateway/policy"
)

var copyBuffers = sync.Pool{New: func() any { return new([bulk]byte) }}

// respond passes the upstream's answer on as it comes, and records it at its end.
func (f *forwarding) respond(resp *http.Response, err error) {
	var body io.Reader
	if err == nil {
		defer resp.Body.Close()
		if resp.StatusCode == http.StatusSwitchingProtocols {
			if err = f.upgrade(resp); err == nil {
				return
			}
		} else {
			body, err = f.decoded(resp)
		}
	}
	kept := &sample{limit: f.quota.Body}
	if err != nil {
		if why := f.finish(0, nil, kept, err); why != nil {
			f.tell(why)
		} else {
			f.warn(f.rule, f.redact(err))
			f.fail(http.StatusBadGateway, "api_error", "the upstream server could not be reached")
		}
		return
	}
	header := f.clean(resp.Header)
	maps.Copy(f.w.Header(), header)
	if header["Content-Type"] == nil {
		f.w.Header()["Content-Type"] = nil // or Go would guess one
	}
	f.w.WriteHeader(resp.StatusCode)
	err = f.copyBody(body, resp.ContentLength, kept)
	_ = f.finish(resp.StatusCode, header, kept, err)
	if err != nil {
		panic(http.ErrAbortHandler) // so that the guest does not take a part for the whole
	}
	for name, values := range f.clean(resp.Trailer) {
		f.w.Header()[http.TrailerPrefix+name] = values
	}
}

// decoded returns the body in a form that can be read here, where it has to be.
func (f *forwarding) decoded(resp *http.Response) (io.Reader, error) {
	coding := strings.ToLower(strings.Join(resp.Header["Content-Encoding"], ","))
	if !f.mustRead() || coding == "" || coding == "identity" || resp.ContentLength == 0 || f.r.Method == http.MethodHead {
		return resp.Body, nil
	}
	if coding != "gzip" {
		return nil, errors.New("the response has a content coding that cannot be inspected")
	}
	resp.Header.Del("Content-Encoding")
	resp.Header.Del("Content-Length")
	resp.ContentLength = -1
	return gzip.NewReader(resp.Body)
}

// clean makes a response's header or trailer fit for the guest and the record.
func (f *forwarding) clean(h http.Header) http.Header {
	dropHopByHop(h)
	delete(h, "Alt-Svc") // it would send the guest to QUIC, which is dropped
	if len(f.secrets) == 0 {
		return h
	}
	delete(h, "Set-Cookie") // a session would be a credential that outlives the placeholder
	for name, values := range h {
		if slices.ContainsFunc(f.secrets, func(s policy.Secret) bool { return s.Spelt(name) }) {
			delete(h, name)
		}
		for i, value := range values {
			values[i] = redactText(value, f.secrets)
		}
	}
	return h
}

// copyBody sends each piece on at once, so that a streamed response is not delayed.
func (f *forwarding) copyBody(body io.Reader, length int64, kept *sample) error {
	control := http.NewResponseController(f.w)
	to := io.MultiWriter(kept, f.w)
	if meter := f.admission.Meter; meter != nil {
		to = io.MultiWriter(meter, to)
	}
	if witness := f.admission.Witness; witness != nil {
		to = io.MultiWriter(witness, to)
	}
	shown := redacted(to, f.secrets)
	buffer, _ := copyBuffers.Get().(*[bulk]byte)
	defer copyBuffers.Put(buffer)
	for flush := length < 0; ; flush = int64(kept.total) != length {
		if flush {
			if err := control.Flush(); err != nil {
				return err
			}
		}
		n, err := body.Read(buffer[:])
		if f.flow != nil {
			f.flow.replied()
		}
		if n > 0 {
			if _, err := shown.Write(buffer[:n]); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) {
			return shown.Close()
		} else if err != nil {
			return err
		}
	}
}

// finish records the end of the exchange. It returns the refusal that caused it, if any.
func (f *forwarding) finish(status int, header http.Header, body *sample, err error) *policy.Refusal {
	why := refusalIn(err)
	if f.flow != nil && why == nil {
		why = refusalIn(f.flow.fault())
	}
	e := f.response(status, header, body)
	if why != nil {
		f.record.refusal(f.about, why)
		err = why
	}
	if err != nil {
		e.Detail = f.redact(err).Error()
	}
	ending := policy.Ending{Sent: f.sent.Load(), Status: status, Whole: err == nil}
	if meter := f.admission.Meter; meter != nil {
		e.Tokens = meter.Finish(ending)
	}
	if witness := f.admission.Witness; witness != nil {
		witness.Finish(ending)
	}
	f.record.emit(event.KindResponse, e)
	return why
}

// redact makes an error fit for the record. It can quote the upstream.
func (f *forwarding) redact(err error) error {
	if errors.Is(err, context.Canceled) || f.phase.ctx.Err() != nil {
		return errCut
	}
	return fmt.Errorf("%.500s", redactText(err.Error(), f.secrets))
}

// upgrade carries a WebSocket to its end. It returns an error only if it has
// told the guest nothing.
func (f *forwarding) upgrade(resp *http.Response) error {
	server, ok := resp.Body.(io.ReadWriteCloser)
	if !ok || !f.wantsWebSocket() || !strings.EqualFold(resp.Header.Get("Upgrade"), "websocket") {
		return errors.New("the server switched to a protocol that was not asked for")
	}
	conn, buffered, err := http.NewResponseController(f.w).Hijack()
	if err != nil {
		return err
	}
	defer conn.Close()
	header := f.clean(resp.Header)
	header["Connection"], header["Upgrade"] = []string{"Upgrade"}, []string{"websocket"}
	_ = f.finish(resp.StatusCode, header, &sample{}, nil)

	about := f.about
	about.Proto = event.ProtoWebSocket
	st := f.openStream(about, event.VerdictAllowed)
	_, _ = buffered.WriteString("HTTP/1.1 101 Switching Protocols\r\n") // Flush reports these
	_ = header.Write(buffered)
	_, _ = buffered.WriteString("\r\n")
	if err = buffered.Flush(); err == nil {
		early, _ := buffered.Peek(buffered.Reader.Buffered())
		err = st.relay(&rewound{conn, early}, func() (io.ReadWriteCloser, error) { return server, nil })
	}
	st.close(err)
	return nil
}
