package client

import (
	"context"
	"errors"
	"fmt"
	"io"

	"amberlab/envd/wire"
)

// Survey writes envd's answer to w, which must bound and check it.
func (c *Client) Survey(ctx context.Context, request wire.Survey, w io.Writer) error {
	_, err := c.call(ctx, wire.Request{Survey: &request}, nil, func(_ io.Writer, t wire.FrameType, payload []byte) error {
		if t != wire.FrameStdout {
			return unexpected(t)
		}
		_, err := w.Write(payload)
		return err
	})
	if refusal, ok := errors.AsType[*GuestError](err); ok && refusal.Message == "unknown call" {
		err = errors.New("it was frozen by an amberlab that could not (look inside it with `replay exec`)")
	}
	if err != nil {
		return fmt.Errorf("examine the machine: %w", err)
	}
	return nil
}
