//go:build linux

package api

import (
	"net/http"
	"strings"

	"amberlab/monitor/clickhouse"
	"amberlab/monitor/index"
)

func (c *call) query() error {
	var asked QueryRequest
	if err := c.decode(&asked); err != nil {
		return err
	} else if strings.TrimSpace(asked.SQL) == "" {
		return errorf(CodeBadRequest, "there is no SQL to run (give sql)")
	}
	request := clickhouse.Request{SQL: asked.SQL, Params: asked.Params}
	if asked.Format == "" {
		table, err := index.Select(c.ctx, c.Index, request)
		if err != nil {
			return err
		}
		return c.reply(http.StatusOK, table)
	}
	format, err := index.ParseFormat(asked.Format)
	if err != nil {
		return errorf(CodeBadRequest, "%v", err)
	}
	config := c.Index
	config.Warnings = writerFunc(func(line []byte) error {
		c.warn(strings.TrimPrefix(strings.TrimSpace(string(line)), "warning: "))
		return nil
	})
	// A FORMAT clause can make it anything.
	c.w.Header().Set("Content-Type", "application/octet-stream")
	return index.SelectText(c.ctx, config, request, format, c.w)
}
