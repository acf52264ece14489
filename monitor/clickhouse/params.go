package clickhouse

import (
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

var (
	paramName = regexp.MustCompile(`\A[A-Za-z_]\w*\z`)
	escaper   = strings.NewReplacer(`\`, `\\`, `'`, `\'`, "\t", `\t`, "\n", `\n`, "\r", `\r`, "\x00", `\0`, "\b", `\b`, "\f", `\f`)
)

// Quote makes a string literal.
func Quote(s string) string { return "'" + escaper.Replace(s) + "'" }

// ParamTexts returns r's parameters as ClickHouse reads them.
func (r Request) ParamTexts() (map[string]string, error) {
	texts := make(map[string]string, len(r.Params))
	for name, value := range r.Params {
		if !paramName.MatchString(name) {
			return nil, &QueryError{fmt.Sprintf("%.40q cannot name a parameter (use letters, digits and _)", name)}
		}
		text, err := paramText(value, false)
		if err != nil {
			return nil, &QueryError{fmt.Sprintf("the parameter %s: %v", name, err)}
		}
		texts[name] = text
	}
	return texts, nil
}

// paramText writes a value as in a field of TSV, where only a nested string has quotes.
func paramText(value any, nested bool) (string, error) {
	switch v := value.(type) {
	case nil:
		if nested {
			return "NULL", nil
		}
		return `\N`, nil
	case json.Number:
		return escaper.Replace(string(v)), nil
	case float64:
		return strconv.FormatFloat(v, 'f', -1, 64), nil
	case time.Time:
		value = v.UTC().Format("2006-01-02 15:04:05.999999999")
	}
	var parts []string
	switch v := reflect.ValueOf(value); {
	case v.Kind() == reflect.String && nested:
		return Quote(v.String()), nil
	case v.Kind() == reflect.String:
		return escaper.Replace(v.String()), nil
	case v.Kind() == reflect.Bool, v.CanInt(), v.CanUint(), v.CanFloat():
		text, err := json.Marshal(value)
		return string(text), err
	case v.Kind() == reflect.Slice:
		for _, element := range v.Seq2() {
			text, err := paramText(element.Interface(), true)
			if err != nil {
				return "", err
			}
			parts = append(parts, text)
		}
		return "[" + strings.Join(parts, ",") + "]", nil
	case v.Kind() == reflect.Map && v.Type().Key().Kind() == reflect.String:
		for key, element := range v.Seq2() {
			text, err := paramText(element.Interface(), true)
			if err != nil {
				return "", err
			}
			parts = append(parts, Quote(key.String())+":"+text)
		}
		slices.Sort(parts)
		return "{" + strings.Join(parts, ",") + "}", nil
	}
	return "", fmt.Errorf("a %T cannot be sent (use a string, number, boolean, time, list or map)", value)
}
