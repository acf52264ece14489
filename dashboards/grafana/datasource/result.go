package datasource

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/grafana/grafana-plugin-sdk-go/data"

	"amberlab/monitor/clickhouse"
)

var wrapper = regexp.MustCompile(`^(?:LowCardinality\(|Nullable\(|SimpleAggregateFunction\(\w+, )*(\w+)`)

// fieldType depends on ClickHouse's type alone, so that a query gives the same
// fields with rows or without.
func fieldType(c clickhouse.Column) data.FieldType {
	m := wrapper.FindStringSubmatch(c.Type)
	if m == nil {
		return data.FieldTypeJSON
	}
	t := data.FieldTypeJSON
	switch m[1] {
	case "Int8", "Int16", "Int32", "Int64", "UInt8", "UInt16", "UInt32":
		t = data.FieldTypeInt64
	case "UInt64":
		t = data.FieldTypeUint64
	case "Float32", "Float64", "Decimal", "Int128", "Int256", "UInt128", "UInt256":
		t = data.FieldTypeNullableFloat64 // JSON has null for NaN
	case "Bool":
		t = data.FieldTypeBool
	case "Date", "Date32", "DateTime", "DateTime64":
		t = data.FieldTypeTime
	case "String", "FixedString", "Enum8", "Enum16", "UUID", "IPv4", "IPv6", "Nothing":
		t = data.FieldTypeString
	}
	if strings.Contains(m[0], "Nullable(") {
		return t.NullableType()
	}
	return t
}

func toFrame(r *clickhouse.Result) (*data.Frame, error) {
	frame := data.NewFrame("").SetMeta(&data.FrameMeta{})
	for _, warning := range r.Warnings {
		frame.AppendNotices(data.Notice{Severity: data.NoticeSeverityWarning, Text: warning})
	}
	for i, c := range r.Columns {
		field := data.NewFieldFromFieldType(fieldType(c), len(r.Rows))
		field.Name = c.Name
		for j, row := range r.Rows {
			if len(row) != len(r.Columns) {
				return nil, fmt.Errorf("read the result: row %d has %d values for %d columns", j+1, len(row), len(r.Columns))
			}
			if row[i] == nil && field.Nullable() {
				continue
			}
			value, err := convert(row[i], field.Type().NonNullableType())
			if err != nil {
				return nil, mistakef("read the column %s, of type %s: %v (convert it with toString)", c.Name, c.Type, err)
			}
			field.SetConcrete(j, value)
		}
		frame.Fields = append(frame.Fields, field)
	}
	return frame, nil
}

func convert(value any, to data.FieldType) (any, error) {
	if to == data.FieldTypeJSON {
		encoded, err := json.Marshal(value)
		return json.RawMessage(encoded), err
	}
	text := fmt.Sprint(value)
	switch to {
	case data.FieldTypeInt64:
		return strconv.ParseInt(text, 10, 64)
	case data.FieldTypeUint64:
		return strconv.ParseUint(text, 10, 64)
	case data.FieldTypeFloat64:
		return strconv.ParseFloat(text, 64)
	case data.FieldTypeBool:
		return strconv.ParseBool(text)
	case data.FieldTypeTime:
		if len(text) == len(time.DateOnly) {
			return time.Parse(time.DateOnly, text)
		}
		t, err := time.Parse(time.RFC3339Nano, text)
		return t.UTC(), err
	}
	return text, nil
}
