package macro

import (
	"fmt"
	"regexp"
	"strings"
)

// noValues stands for a variable with nothing chosen, so that `x IN ($v)` is false.
const noValues = "NULL"

const harmless = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.=:"

var number = regexp.MustCompile(`^-?[0-9]+(\.[0-9]+)?$`)

// escape spells out all but a few harmless bytes. ClickHouse has more kinds of
// quote than Expand knows, such as curly ones and $here$documents$here$, and a
// value must not become SQL even where the two disagree.
func escape(value string) string {
	var out strings.Builder
	for _, b := range []byte(value) {
		if strings.IndexByte(harmless, b) >= 0 {
			out.WriteByte(b)
		} else {
			fmt.Fprintf(&out, `\x%02x`, b)
		}
	}
	return out.String()
}

func literal(value string) string { return "'" + escape(value) + "'" }

// quote writes a variable's values as a list, in the given format.
func quote(name, format string, values []string) (string, error) {
	if format != "" && format != "identifier" && format != "number" {
		return "", fmt.Errorf("${%s:%s} is not a format here (write $%s, which is always quoted, or use :number or :identifier)", name, format, name)
	}
	if len(values) == 0 {
		return noValues, nil
	}
	quoted := make([]string, len(values))
	for i, value := range values {
		switch {
		case format == "":
			quoted[i] = literal(value)
		case format == "identifier":
			quoted[i] = "`" + escape(value) + "`"
		case !number.MatchString(value):
			return "", fmt.Errorf("$%s is %q, which is not a number", name, value)
		case value[0] == '-':
			quoted[i] = "(" + value + ")" // after a minus, it would start a comment
		default:
			quoted[i] = value
		}
	}
	return strings.Join(quoted, ", "), nil
}
