package client

import (
	"context"
	"io"

	"amberlab/envd/wire"
)

// TakeLayer makes a layer's changes to the guest's files. It is for building an image.
func (c *Client) TakeLayer(ctx context.Context, layer io.Reader) error {
	return c.builtin(ctx, Command{Args: []string{wire.BuiltinTakeLayer}, User: "root", Stdin: layer})
}

// GiveLayer ends the workload's processes, and writes what has changed in the
// guest's files since the last TakeLayer or GiveLayer. The layer is hostile, and
// only w can bound it.
func (c *Client) GiveLayer(ctx context.Context, w io.Writer) error {
	return c.builtin(ctx, Command{Args: []string{wire.BuiltinGiveLayer}, User: "root", Stdout: w})
}
