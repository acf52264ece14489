//go:build linux

package grafana

import (
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/grafana/grafana-plugin-sdk-go/data"
)

func cell(field *data.Field, row int) string {
	value, ok := field.ConcreteAt(row)
	if !ok {
		return "null"
	}
	switch v := value.(type) {
	case time.Time:
		return v.UTC().Format("15:04:05.000")
	case float64:
		return strconv.FormatFloat(v, 'g', 4, 64)
	case json.RawMessage:
		return string(v)
	}
	return fmt.Sprint(value)
}

// rows writes each row of a frame on a line.
func rows(frame *data.Frame) []string {
	host, _ := os.Hostname()
	lines := make([]string, frame.Rows())
	for row := range lines {
		var cells []string
		for _, field := range frame.Fields {
			text := cell(field, row)
			if field.Name == "Host" && text == host {
				text = "THIS HOST"
			}
			cells = append(cells, text)
		}
		lines[row] = strings.Join(cells, " | ")
	}
	return lines
}

// name is what Grafana calls a field, and so what an override must match.
func name(field *data.Field) string {
	if field.Config != nil && field.Config.DisplayNameFromDS != "" {
		return field.Config.DisplayNameFromDS
	}
	return field.Name
}

// describe gives a frame's type, its fields and its first rows.
func describe(frame *data.Frame) string {
	const shown = 8
	var fields []string
	for _, field := range frame.Fields {
		fields = append(fields, name(field)+":"+field.Type().ItemTypeString())
	}
	lines := rows(frame)
	head := strings.TrimSpace(fmt.Sprintf("%d rows %s", len(lines), frame.Meta.Type))
	return strings.TrimSpace(strings.Join(append([]string{head, strings.Join(fields, " | ")}, lines[:min(len(lines), shown)]...), "\n  "))
}

// blank reports whether a frame has no rows, or one of zeroes and NULLs.
func blank(frame *data.Frame) bool {
	text := strings.Join(rows(frame), "\n")
	return text == "" || text == "0" || text == "null"
}
