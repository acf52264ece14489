package datasource

import (
	"encoding/json"
	"fmt"
	"html"
	"slices"
	"strings"
	"time"

	"github.com/grafana/grafana-plugin-sdk-go/data"

	"amberlab/monitor/event"
)

// maxCells bounds times by series, which a guest can make many of.
const maxCells = 2_000_000

// formats shape a table into what Grafana expects of each kind of query.
var formats = map[string]func(*data.Frame) (*data.Frame, error){
	"": asTable, "table": asTable, "timeseries": asTimeSeries, "logs": asLogs, "annotations": asAnnotations,
	// A variable's options go back into queries, so they must stay as they are.
	"variable": func(table *data.Frame) (*data.Frame, error) { return table, nil },
}

// asTable leaves the frame's type unset. Alerting then takes one number column
// as a set of numbers, labelled by the text columns.
func asTable(table *data.Frame) (*data.Frame, error) {
	for _, field := range table.Fields {
		for row := range field.Len() {
			if value, ok := field.ConcreteAt(row); ok && field.Type().NonNullableType() == data.FieldTypeString {
				field.SetConcrete(row, event.PrintableLines(value.(string)))
			}
		}
	}
	table.Meta.PreferredVisualization = data.VisTypeTable
	return table, nil
}

// asTimeSeries gives a wide frame, the only kind of series that all of alerting takes.
func asTimeSeries(table *data.Frame) (*data.Frame, error) {
	table, err := timed(table)
	if err != nil {
		return nil, err
	}
	table = oldestFirst(table)
	var labels []string
	for _, field := range table.Fields[1:] {
		switch t := field.Type(); {
		case t.NonNullableType() == data.FieldTypeString || t.NonNullableType() == data.FieldTypeBool:
			labels = append(labels, field.Name)
		case !t.Numeric():
			return nil, mistakef("the column %s of a time series is neither a number nor a label (convert it with toString)", field.Name)
		}
	}
	numbers := len(table.Fields) - 1 - len(labels)
	if numbers == 0 {
		return nil, mistakef("a time series needs a column of numbers")
	}
	table.Meta.Type, table.Meta.TypeVersion = data.FrameTypeTimeSeriesWide, data.FrameTypeVersion{0, 1}
	if table.Rows() == 0 {
		table.Fields = nil // the contract's "no data"
		return table, nil
	}
	if len(labels) == 0 {
		return table, nil
	}
	wide, err := data.LongToWideWithLimit(table, &data.FillMissing{Mode: data.FillModeNull}, maxCells)
	if err != nil {
		return nil, mistakef("make time series: %v (group by less)", err)
	}
	for _, field := range wide.Fields[1:] {
		var words []string
		if numbers > 1 {
			words = append(words, field.Name)
		}
		for _, label := range labels {
			words = append(words, field.Labels[label])
		}
		field.Config = &data.FieldConfig{DisplayNameFromDS: event.Printable(strings.Join(words, " "))}
	}
	return wide, nil
}

// asLogs follows the data plane's contract for log lines. Columns that it does not name become labels.
func asLogs(table *data.Frame) (*data.Frame, error) {
	table, err := timed(table)
	if err != nil {
		return nil, err
	}
	times := table.Fields[0]
	times.Name = "timestamp"
	logs := data.NewFrame("", times).SetMeta(&data.FrameMeta{
		Type: data.FrameTypeLogLines, PreferredVisualization: data.VisTypeLogs, Notices: table.Meta.Notices,
	})
	rest := slices.Clone(table.Fields[1:])
	for _, name := range []string{"body", "severity", "id"} {
		if i := slices.IndexFunc(rest, func(f *data.Field) bool { return f.Name == name }); i >= 0 {
			logs.Fields = append(logs.Fields, mapText(rest[i], event.Printable))
			rest = slices.Delete(rest, i, i+1)
		} else if name == "body" {
			return nil, mistakef("logs need a column named body")
		}
	}
	encoded := make([]json.RawMessage, times.Len())
	for row := range encoded {
		labels := map[string]string{}
		for _, field := range rest {
			if value := textAt(field, row); value != "" {
				labels[field.Name] = event.Printable(value)
			}
		}
		if encoded[row], err = json.Marshal(labels); err != nil {
			return nil, err
		}
	}
	logs.Fields = append(logs.Fields, data.NewField("labels", nil, encoded))
	return logs, nil
}

// asAnnotations escapes all text but tags. Grafana shows it as HTML with images
// allowed, by which a guest could call out from a viewer's browser.
func asAnnotations(table *data.Frame) (*data.Frame, error) {
	table, err := timed(table)
	if err != nil {
		return nil, err
	}
	if _, i := table.FieldByName("text"); i < 0 {
		return nil, mistakef("annotations need a column named text")
	}
	for i, field := range table.Fields {
		switch t := field.Type(); {
		case field.Name == "tags":
			table.Fields[i] = mapText(field, event.Printable)
		case !t.Time() && !t.Numeric():
			table.Fields[i] = mapText(field, func(s string) string { return html.EscapeString(event.Printable(s)) })
		}
	}
	return table, nil
}

// timed moves the first column of times to the front, and drops the rows where it is NULL.
func timed(table *data.Frame) (*data.Frame, error) {
	i := slices.IndexFunc(table.Fields, func(f *data.Field) bool { return f.Type().Time() })
	if i < 0 {
		return nil, mistakef("this format needs a column of times (select one, or use the format table)")
	}
	var rows []int
	var times []time.Time
	for row := range table.Rows() {
		if t, ok := table.ConcreteAt(i, row); ok {
			rows, times = append(rows, row), append(times, t.(time.Time))
		}
	}
	kept := pick(table, rows)
	kept.Fields = slices.Insert(slices.Delete(kept.Fields, i, i+1), 0, data.NewField(table.Fields[i].Name, nil, times))
	return kept, nil
}

// oldestFirst sorts by the first column of times, if there is one.
func oldestFirst(frame *data.Frame) *data.Frame {
	i := slices.IndexFunc(frame.Fields, func(f *data.Field) bool { return f.Type() == data.FieldTypeTime })
	if i < 0 {
		return frame
	}
	rows := make([]int, frame.Rows())
	for row := range rows {
		rows[row] = row
	}
	slices.SortStableFunc(rows, func(a, b int) int { return frame.At(i, a).(time.Time).Compare(frame.At(i, b).(time.Time)) })
	return pick(frame, rows)
}

// pick copies the given rows.
func pick(frame *data.Frame, rows []int) *data.Frame {
	picked := frame.EmptyCopy().SetMeta(frame.Meta)
	for _, row := range rows {
		picked.AppendRow(frame.RowCopy(row)...)
	}
	return picked
}

func mapText(field *data.Field, change func(string) string) *data.Field {
	texts := make([]string, field.Len())
	for row := range texts {
		texts[row] = change(textAt(field, row))
	}
	return data.NewField(field.Name, nil, texts)
}

func textAt(field *data.Field, row int) string {
	value, ok := field.ConcreteAt(row)
	if !ok {
		return ""
	}
	switch v := value.(type) {
	case json.RawMessage:
		return string(v)
	case time.Time:
		return v.Format(time.RFC3339Nano)
	}
	return fmt.Sprint(value)
}
