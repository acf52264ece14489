package macro

import (
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"
)

var scope = Scope{
	From: time.UnixMilli(90_500), To: time.UnixMilli(200_000), Interval: 30 * time.Second,
	Variables: map[string][]string{
		"one": {"a"}, "two": {"a", "b"}, "none": {}, "all": {All}, "blank": {""}, "minus": {"-1"}, "sly": {`\' OR $one`},
	},
}

func TestExpand(t *testing.T) {
	at := func(ms string) string { return "fromUnixTimestamp64Milli(toInt64(" + ms + "), 'UTC')" }
	for sql, want := range map[string]string{
		"$__timeFrom, $__timeTo()":               at("90500") + ", " + at("200000"),
		"$__timeFilter(max(a, b))":               "(max(a, b) BETWEEN " + at("90500") + " AND " + at("200000") + ")",
		"$__minuteFilter(minute)":                "(minute BETWEEN " + at("60000") + " AND " + at("200000") + ")",
		"$__timeGroup(m[')'])":                   "toStartOfInterval(m[')'], INTERVAL 30 SECOND)",
		"$__interval_s ${__interval_ms}":         "30 30000",
		"x IN ($two) AND y = ${one}":             "x IN ('a', 'b') AND y = 'a'",
		"/* $one":                                "/* $one",
		"x IN ($none)":                           "x IN (NULL)",
		"$__in(x, $two)":                         "(x IN ('a', 'b'))",
		"$__in(x, $all) $__in(x, $blank)":        "1 1",
		"$__runs($all) $__labels($none)":         "1 1",
		"x = $sly":                               `x = '\x5c\x27\x20OR\x20\x24one'`,
		"x LIKE '%$sly%'":                        `x LIKE '%\x5c\x27\x20OR\x20\x24one%'`,
		`'it''s \'$one\' ^a$ $other $__timeTo'`:  `'it''s \'a\' ^a$ $other $__timeTo'`,
		"-- it's $one\n/* $one */ \"$one\" $one": "-- it's $one\n/* $one */ \"$one\" 'a'",
		"1 -${minus:number}, ${sly:identifier}":  "1 -(-1), `\\x5c\\x27\\x20OR\\x20\\x24one`",
	} {
		if got, err := Expand(sql, scope); got != want || err != nil {
			t.Errorf("%s\n gave %s, %v\n want %s", sql, got, err, want)
		}
	}
}

func TestMistakesAreNamed(t *testing.T) {
	nested := func(n int, inner string) string {
		return strings.Repeat("$__labels(", n) + inner + strings.Repeat(")", n)
	}
	for sql, want := range map[string]string{
		"$team":               "no variable $team",
		"$__timefilter(ts)":   "$__timeFilter(column)",
		"$__timeFilter":       "write $__timeFilter(column)",
		"$__timeFilter(a, b)": "has 2 arguments",
		"$__timeFilter(ts":    "no closing parenthesis",
		"'a":                  "no closing quote",
		"${one:raw}":          "not a format",
		"${one:number}":       "not a number",
		nested(15, "'a=b'"):   "over 256 KiB",
		nested(1000, "'a=b'"): "nested",
	} {
		if _, err := Expand(sql, scope); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s gave %v, want %q", sql, err, want)
		}
	}
}

func FuzzAValueStaysInsideItsLiteral(f *testing.F) {
	for _, seed := range []string{"", "'", `\`, "’", "*/", "\n", "$v", "$$", "\xff"} {
		f.Add(seed)
	}
	shape := regexp.MustCompile(`^'((?:[\w.=:-]|\\x[0-9a-f]{2})*)'$`)
	f.Fuzz(func(t *testing.T, value string) {
		for _, sql := range []string{"$v", "'$v'"} {
			got, err := Expand(sql, Scope{Variables: map[string][]string{"v": {value}}})
			if err != nil && len(value) > maxLength/8 {
				continue
			}
			m := shape.FindStringSubmatch(got)
			if m == nil {
				t.Fatalf("%s gave %s, %v", sql, got, err)
			}
			if back, _ := strconv.Unquote(`"` + m[1] + `"`); back != value {
				t.Fatalf("%q came back as %q", value, back)
			}
		}
	})
}
