package clickhouse

import (
	"strings"
	"testing"
)

func TestScreen(t *testing.T) {
	for sql, want := range map[string]string{
		"SELECT url, file FROM http WHERE url = 'url(\\' file('": "",
		"SELECT format('{}:{}', dst, dst_port) FROM flows":       "",
		"SELECT 1 AS format FORMAT TSV":                          "",
		"SHOW SETTINGS LIKE 'max%'":                              "",
		"SELECT {name:String}":                                   "",
		"":                                                       "",

		"SELECT * FROM events, URL('http://a.test')":    "table function URL",
		"DESCRIBE TABLE format(TSV, 'a Int8', '{}')":    "table function format",
		"DESCRIBE TABLE format('{}')":                   "table function format",
		"SELECT format(":                                "table function format",
		"SELECT * FROM (SELECT 1 SETTINGS readonly = 0": "cannot change settings",
		"SELECT arrayMap(file, ['a'])":                  "host's files",
		"SELECT * FROM `values`('a Int8', 1)":           "host's files",
		"SELECT * FROM {t:Identifier}":                  "Identifier",
	} {
		if err := Screen(sql, "format", "url"); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("Screen(%s) = %v, want %q", sql, err, want)
		}
	}
}
