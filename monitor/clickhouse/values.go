package clickhouse

import (
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
)

// The native protocol gives values, where the embedded engine gives text. This
// file writes them as ClickHouse would.

// dataType is a ClickHouse type, less Nullable and LowCardinality.
type dataType struct {
	name string
	// field is its name within a tuple, if it has one.
	field string
	args  []*dataType
}

func parseType(text string) *dataType {
	t := new(dataType)
	head, rest, nested := strings.Cut(strings.TrimSpace(text), "(")
	if space := strings.LastIndex(head, " "); space >= 0 {
		t.field, head = strings.Trim(head[:space], "`"), head[space+1:]
	}
	if t.name = head; !nested || strings.HasPrefix(head, "Enum") {
		return t
	}
	start, depth := 0, 0
	for i, c := range rest {
		switch {
		case c == '(':
			depth++
		case c == ')' && depth > 0:
			depth--
		case depth == 0 && (c == ',' || c == ')'):
			t.args, start = append(t.args, parseType(rest[start:i])), i+1
		}
	}
	if len(t.args) > 0 && slices.Contains([]string{"Nullable", "LowCardinality", "SimpleAggregateFunction"}, t.name) {
		inner := t.args[len(t.args)-1]
		inner.field = t.field
		return inner
	}
	return t
}

func (t *dataType) numeric() bool {
	return slices.ContainsFunc([]string{"UInt", "Int", "Float", "Decimal"}, func(kind string) bool { return strings.HasPrefix(t.name, kind) })
}

// bare follows pointers. It gives the zero Value for NULL.
func bare(v reflect.Value) reflect.Value {
	for v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	return v
}

// part is an element of an array, tuple or map.
type part struct {
	*dataType
	value reflect.Value
	// key is in a map or a named tuple, and quotedKey in a map.
	key, quotedKey string
}

// parts takes v apart, unless it is a scalar.
func (t *dataType) parts(v reflect.Value) (parts []part, ok bool) {
	switch {
	case t.name == "Array" && v.Kind() == reflect.Slice:
		for _, element := range v.Seq2() {
			parts = append(parts, part{dataType: t.args[0], value: element})
		}
	case t.name == "Tuple" && v.Kind() == reflect.Slice && v.Len() == len(t.args):
		for i, arg := range t.args {
			parts = append(parts, part{dataType: arg, value: v.Index(i), key: arg.field})
		}
	case t.name == "Tuple" && v.Kind() == reflect.Map:
		for _, arg := range t.args {
			parts = append(parts, part{dataType: arg, value: v.MapIndex(reflect.ValueOf(arg.field)), key: arg.field})
		}
	case t.name == "Map" && v.Kind() == reflect.Map:
		for key, element := range v.Seq2() {
			parts = append(parts, part{t.args[1], element, t.args[0].text(key, false), t.args[0].text(key, true)})
		}
		slices.SortFunc(parts, func(a, b part) int { return strings.Compare(a.key, b.key) })
	default:
		return nil, false
	}
	return parts, true
}

// text writes v with no escapes, unless it is nested in an array, tuple or map.
func (t *dataType) text(v reflect.Value, nested bool) string {
	if v = bare(v); !v.IsValid() {
		return "NULL"
	}
	if parts, ok := t.parts(v); ok {
		texts := make([]string, len(parts))
		for i, p := range parts {
			if texts[i] = p.text(p.value, true); t.name == "Map" {
				texts[i] = p.quotedKey + ":" + texts[i]
			}
		}
		brackets := map[string]string{"Array": "[]", "Tuple": "()", "Map": "{}"}[t.name]
		return brackets[:1] + strings.Join(texts, ",") + brackets[1:]
	}
	text := t.scalar(v)
	if nested && !t.numeric() && v.Kind() != reflect.Bool {
		return Quote(text)
	}
	return text
}

func (t *dataType) scalar(v reflect.Value) string {
	switch value := v.Interface().(type) {
	case string:
		return value
	case time.Time:
		return value.Format(t.timeLayout(" ", ""))
	case float32, float64:
		switch f := v.Float(); {
		case math.IsNaN(f):
			return "nan"
		case math.IsInf(f, 0):
			return strings.TrimPrefix(strings.ToLower(fmt.Sprint(f)), "+")
		}
		text, _ := json.Marshal(value) // it is finite
		return strings.Replace(string(text), "e+", "e", 1)
	}
	// big.Int has its String on the pointer.
	pointer := reflect.New(v.Type())
	pointer.Elem().Set(v)
	if stringer, ok := pointer.Interface().(fmt.Stringer); ok {
		return stringer.String()
	}
	return fmt.Sprint(v.Interface())
}

func (t *dataType) timeLayout(between, zone string) string {
	if !strings.HasPrefix(t.name, "DateTime") {
		return time.DateOnly
	}
	layout := time.DateOnly + between + time.TimeOnly
	if t.name == "DateTime64" && len(t.args) > 0 {
		if digits, _ := strconv.Atoi(t.args[0].name); digits > 0 {
			layout += "." + strings.Repeat("0", digits)
		}
	}
	return layout + zone
}

// plain gives v as Result.Rows holds it.
func (t *dataType) plain(v reflect.Value) any {
	if v = bare(v); !v.IsValid() {
		return nil
	}
	if parts, ok := t.parts(v); ok {
		list, object := []any{}, map[string]any{}
		for _, p := range parts {
			value := p.plain(p.value)
			list, object[p.key] = append(list, value), value
		}
		if t.name == "Map" || len(parts) > 0 && parts[0].key != "" {
			return object
		}
		return list
	}
	switch value := v.Interface().(type) {
	case bool:
		return value
	case time.Time:
		if strings.HasPrefix(t.name, "DateTime") {
			value = value.UTC()
		}
		return value.Format(t.timeLayout("T", "Z"))
	}
	switch text := t.scalar(v); {
	case !t.numeric():
		return strings.ToValidUTF8(text, "\uFFFD")
	case text == "nan" || strings.HasSuffix(text, "inf"):
		return nil
	default:
		return json.Number(text)
	}
}
