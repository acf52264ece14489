package clickhouse

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"unicode/utf8"
)

// Print is Select with the result in one of ClickHouse's formats: TSV or CSV, with
// or without names, JSONEachRow as one array, or else a table.
func Print(ctx context.Context, dsn DSN, r Request, format string, limits Limits) ([]byte, error) {
	base, header := strings.CutSuffix(format, "WithNames")
	cell, ok := cells[base]
	if !ok {
		cell = tableCell
	}
	var rows [][]string
	columns, err := scan(ctx, dsn, r, limits, func(types []*dataType, values []any) error {
		row := make([]string, len(values))
		for i, value := range values {
			row[i] = cell(types[i], bare(reflect.ValueOf(value)))
		}
		rows = append(rows, row)
		return nil
	})
	if err != nil {
		return nil, err
	}
	names := make([]string, len(columns))
	for i, c := range columns {
		names[i] = cell(parseType("String"), reflect.ValueOf(c.Name))
	}
	var out bytes.Buffer
	switch base {
	case "TSV", "CSV":
		if header {
			rows = append([][]string{names}, rows...)
		}
		separator := map[string]string{"TSV": "\t", "CSV": ","}[base]
		for _, row := range rows {
			out.WriteString(strings.Join(row, separator) + "\n")
		}
	case "JSONEachRow":
		printJSON(&out, names, rows)
	default:
		printTable(&out, columns, names, rows)
	}
	return out.Bytes(), nil
}

var cells = map[string]func(*dataType, reflect.Value) string{
	"TSV": func(t *dataType, v reflect.Value) string {
		if !v.IsValid() {
			return `\N`
		} else if v.Kind() == reflect.String {
			return escaper.Replace(v.String())
		}
		return t.text(v, false)
	},
	"CSV": func(t *dataType, v reflect.Value) string {
		if !v.IsValid() {
			return `\N`
		} else if t.numeric() || v.Kind() == reflect.Bool {
			return t.text(v, false)
		}
		return `"` + strings.ReplaceAll(t.text(v, false), `"`, `""`) + `"`
	},
	"JSONEachRow": func(t *dataType, v reflect.Value) string {
		var out strings.Builder
		encoder := json.NewEncoder(&out)
		encoder.SetEscapeHTML(false)
		_ = encoder.Encode(t.plain(v)) // plain gives nothing else
		return strings.TrimSuffix(out.String(), "\n")
	},
}

func printJSON(out *bytes.Buffer, names []string, rows [][]string) {
	if len(rows) == 0 {
		out.WriteString("[]\n")
		return
	}
	before := "[\n"
	for _, row := range rows {
		for i := range row {
			row[i] = names[i] + ":" + row[i]
		}
		out.WriteString(before + "{" + strings.Join(row, ",") + "}")
		before = ",\n"
	}
	out.WriteString("\n]\n")
}

func tableCell(t *dataType, v reflect.Value) string {
	if !v.IsValid() {
		return "ᴺᵁᴸᴸ"
	}
	return strings.NewReplacer("\n", `\n`, "\t", `\t`).Replace(t.text(v, false))
}

func printTable(out *bytes.Buffer, columns []Column, names []string, rows [][]string) {
	const mostRows, mostPadding = 10_000, 250
	if len(rows) == 0 {
		return
	}
	shown := rows[:min(len(rows), mostRows)]
	widths, numeric := make([]int, len(names)), make([]bool, len(names))
	for i, c := range columns {
		widths[i], numeric[i] = utf8.RuneCountInString(names[i]), parseType(c.Type).numeric()
		for _, row := range shown {
			widths[i] = max(widths[i], min(mostPadding, utf8.RuneCountInString(row[i])))
		}
	}
	line := func(cells []string, left, between, right, fill string) {
		for i, cell := range cells {
			padding := strings.Repeat(fill, max(0, widths[i]-utf8.RuneCountInString(cell)))
			if numeric[i] {
				cell, padding = padding, cell
			}
			out.WriteString(left + fill + cell + padding + fill)
			left = between
		}
		out.WriteString(right + "\n")
	}
	line(names, "┌", "┬", "┐", "─")
	for _, row := range shown {
		line(row, "│", "│", "│", " ")
	}
	line(make([]string, len(names)), "└", "┴", "┘", "─")
	if len(rows) > mostRows {
		fmt.Fprintf(out, "Showed the first %d of %d rows.\n", mostRows, len(rows))
	}
}
