//go:build linux

package e2b

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"

	"connectrpc.com/connect"
)

// empty is a message with no fields.
type empty struct{}

// jsonCodec lets plain structs be messages. They follow Protobuf's mapping to JSON, the only form that the SDKs speak.
type jsonCodec string

func (c jsonCodec) Name() string { return string(c) }

func (jsonCodec) Marshal(v any) ([]byte, error) { return json.Marshal(v) }

func (jsonCodec) Unmarshal(data []byte, v any) error { return json.Unmarshal(data, v) }

func rpcOptions(limit int64) connect.HandlerOption {
	return connect.WithHandlerOptions(
		connect.WithCodec(jsonCodec("json")), connect.WithCodec(jsonCodec("json; charset=utf-8")), connect.WithReadMaxBytes(int(limit)),
		// The runs' sensors need the processor more than the wire needs the room.
		connect.WithCompression("gzip", nil, nil),
	)
}

func isRPC(pattern string) bool {
	return strings.Contains(pattern, "/process.") || strings.Contains(pattern, "/filesystem.")
}

type callKey struct{}

// callOf returns the request's call, with the deadline that the client asked for.
func callOf(ctx context.Context) *call {
	c := ctx.Value(callKey{}).(*call)
	c.ctx = ctx
	return c
}

func rpcRoute(procedure string, body int64, handler http.Handler) route {
	return route{"POST " + procedure, envdPort, (*call).admitToken, body, func(c *call) error {
		handler.ServeHTTP(c.w, c.r.WithContext(context.WithValue(c.ctx, callKey{}, c)))
		return nil
	}}
}

func unary[In, Out any](procedure string, body int64, handle func(*call, *In) (Out, error)) route {
	return rpcRoute(procedure, body, connect.NewUnaryHandlerSimple(procedure, func(ctx context.Context, in *In) (*Out, error) {
		c := callOf(ctx)
		out, err := handle(c, in)
		return &out, c.rpcError(err)
	}, rpcOptions(body)))
}

// streaming is for a procedure that answers with a stream.
func streaming[In, Out any](procedure string, handle func(*call, *In, *connect.ServerStream[Out]) error) route {
	return rpcRoute(procedure, commandBody, connect.NewServerStreamHandlerSimple(procedure, func(ctx context.Context, in *In, out *connect.ServerStream[Out]) error {
		c := callOf(ctx)
		return c.rpcError(handle(c, in, out))
	}, rpcOptions(commandBody)))
}

// receiving is for one that takes a stream.
func receiving[In any](procedure string, handle func(*call, *connect.ClientStream[In]) error) route {
	return rpcRoute(procedure, fileBody, connect.NewClientStreamHandlerSimple(procedure, func(ctx context.Context, in *connect.ClientStream[In]) (*empty, error) {
		c := callOf(ctx)
		return &empty{}, c.rpcError(handle(c, in))
	}, rpcOptions(commandBody)))
}

// nextOrPing waits for next, and calls ping whenever the stream has been quiet for as long as the client will bear.
func nextOrPing[T any](c *call, next func(context.Context) (T, error), ping func() error) (T, error) {
	seconds, err := strconv.Atoi(c.r.Header.Get("Keepalive-Ping-Interval"))
	if err != nil || seconds < 1 || seconds > 50 {
		seconds = 50
	}
	for {
		// A busy stream never waits, and so would not notice.
		if err := context.Cause(c.ctx); err != nil {
			return *new(T), err
		}
		quiet, cancel := context.WithTimeout(c.ctx, time.Duration(seconds)*time.Second)
		v, err := next(quiet)
		if cancel(); !errors.Is(err, context.DeadlineExceeded) || !errors.Is(quiet.Err(), context.DeadlineExceeded) || c.ctx.Err() != nil {
			return v, err
		} else if err := ping(); err != nil {
			return v, err
		}
	}
}
