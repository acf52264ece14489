package journal

import (
	"bytes"
	"encoding/json"
	"reflect"
	"strings"
	"time"

	"amberlab/monitor/event"
)

// decoder reads events as encoding/json does. Most hold only plain numbers and
// text, and it reads those itself, several times as fast.
type decoder struct {
	event event.Event
	// texts holds the last string of each field, since the next is often the same.
	texts [maxFields]string
	// after holds the field that last came after each.
	after [maxFields]int
}

const maxFields = 128

// fieldNumbers goes by JSON name, and fieldKeys holds each field's "name": by its number.
var fieldNumbers, fieldKeys = func() (numbers map[string]int, keys [maxFields]string) {
	numbers = map[string]int{}
	for field := range reflect.TypeFor[event.Event]().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		numbers[name], keys[field.Index[0]] = field.Index[0], `"`+name+`":`
	}
	return numbers, keys
}()

func (d *decoder) decode(body []byte) (event.Event, error) {
	if d.event = (event.Event{}); d.plain(body) {
		return d.event, nil
	}
	d.event = event.Event{}
	err := json.Unmarshal(body, &d.event)
	return d.event, err
}

// plain gives up at anything but {"name":value,...} with values that set takes.
func (d *decoder) plain(body []byte) bool {
	fields := reflect.ValueOf(&d.event).Elem()
	rest, more := bytes.CutPrefix(body, []byte("{"))
	for last := maxFields - 1; more; {
		number := d.after[last]
		if key := fieldKeys[number]; len(rest) < len(key) || string(rest[:len(key)]) != key {
			name, known := plainString(rest), false
			if name == nil || len(rest) == len(name) || rest[len(name)] != ':' {
				return false
			}
			if number, known = fieldNumbers[string(name[1:len(name)-1])]; !known {
				return false
			}
			d.after[last] = number
		}
		last, rest = number, rest[len(fieldKeys[number]):]
		value := plainString(rest)
		if value == nil {
			if len(rest) > 0 && rest[0] == '"' {
				return false
			}
			end := 0
			for end < len(rest) && rest[end] != ',' && rest[end] != '}' {
				end++
			}
			value = rest[:end]
		}
		if len(value) == 0 || !d.set(number, fields.Field(number), value) {
			return false
		}
		if rest, more = bytes.CutPrefix(rest[len(value):], []byte(",")); !more {
			return string(rest) == "}"
		}
	}
	return false
}

// plainString returns the string at the start of text, with its quotes, if it is
// printable ASCII with no escape.
func plainString(text []byte) []byte {
	if len(text) == 0 || text[0] != '"' {
		return nil
	}
	for i, c := range text[1:] {
		if c == '"' {
			return text[:i+2]
		} else if c < ' ' || c > '~' || c == '\\' {
			break
		}
	}
	return nil
}

func (d *decoder) set(number int, field reflect.Value, value []byte) bool {
	if value[0] == '"' {
		if field.Kind() != reflect.String {
			at, ok := field.Addr().Interface().(*time.Time)
			return ok && at.UnmarshalJSON(value) == nil
		}
		text := d.texts[number]
		if inner := value[1 : len(value)-1]; text != string(inner) {
			text = string(inner)
			d.texts[number] = text
		}
		field.SetString(text)
		return true
	}
	const safeDigits = 18
	if len(value) > safeDigits || len(value) > 1 && value[0] == '0' {
		return false
	}
	var n uint64
	for _, c := range value {
		if c < '0' || c > '9' {
			return false
		}
		n = 10*n + uint64(c-'0')
	}
	if field.Kind() == reflect.Pointer {
		field.Set(reflect.New(field.Type().Elem()))
		field = field.Elem()
	}
	switch {
	case field.CanUint() && !field.OverflowUint(n):
		field.SetUint(n)
	case field.CanInt() && !field.OverflowInt(int64(n)):
		field.SetInt(int64(n))
	default:
		return false
	}
	return true
}
