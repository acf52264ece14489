package datasource

import (
	"encoding/json"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/grafana/grafana-plugin-sdk-go/data"

	"amberlab/monitor/event"
)

const maxRows = 100_000

var errTooManyRows = mistakef("the result has over %d rows (add a LIMIT, or group it)", maxRows)

// result is what either source gives. A value is the driver's, or decoded JSON.
type result struct {
	Columns []column `json:"columns"`
	Rows    [][]any  `json:"rows"`
}

type column struct {
	Name string `json:"name"`
	Type string `json:"type"`
}

var wrapper = regexp.MustCompile(`^(?:LowCardinality\(|Nullable\(|SimpleAggregateFunction\(\w+, )*(\w+)`)

// fieldType depends on ClickHouse's type alone, so that both sources give the
// same frame, with rows or without.
func (c column) fieldType() data.FieldType {
	m := wrapper.FindStringSubmatch(c.Type)
	if m == nil {
		return data.FieldTypeNullableJSON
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

func (r *result) frame() (*data.Frame, error) {
	frame := data.NewFrame("").SetMeta(&data.FrameMeta{})
	for i, c := range r.Columns {
		field := data.NewFieldFromFieldType(c.fieldType(), len(r.Rows))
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
				return nil, mistakef("read the column %s, of type %s: %w (convert it with toString)", c.Name, c.Type, err)
			}
			if value != nil {
				field.SetConcrete(j, value)
			}
		}
		frame.Fields = append(frame.Fields, field)
	}
	return frame, nil
}

func convert(value any, to data.FieldType) (any, error) {
	if t, ok := value.(time.Time); ok && to == data.FieldTypeTime {
		return t.UTC(), nil
	}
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
		f, err := strconv.ParseFloat(text, 64)
		if math.IsNaN(f) || math.IsInf(f, 0) {
			return nil, nil
		}
		return f, err
	case data.FieldTypeBool:
		return strconv.ParseBool(text)
	case data.FieldTypeTime:
		if len(text) == len(time.DateOnly) {
			return time.Parse(time.DateOnly, text)
		}
		t, err := time.Parse(time.RFC3339Nano, text)
		return t.UTC(), err
	}
	return event.Text([]byte(text)), nil
}
