package clickhouse

import (
	"fmt"
	"strings"
	"testing"
)

func TestDSNsNeverShowTheirPasswords(t *testing.T) {
	for dsn, want := range map[DSN]string{
		"clickhouse://u:s3cret@db.test/lab":                      "",
		"clickhouse://db.test/lab?username=u&password=s3cret":    "",
		"clickhouse://u:s3cret%2F@db.test:9440/lab?secure=true":  "",
		"clickhouse://u:s3cret%zz@db.test/lab":                   "no URL",
		"clickhouse://u:12/s3cret@db.test/lab":                   "no URL",
		"clickhouse://u:12?s3cret@db.test/lab":                   "no URL",
		"clickhouse://u:12#s3cret@db.test/lab":                   "no URL",
		"u:s3cret@db.test":                                       "no URL",
		"https://u:s3cret@db.test/lab":                           "native protocol",
		"clickhouse://u:s3cret@a.test:1,b.test:2/lab":            "several servers",
		"clickhouse://u:s3cret@db.test/lab?secure=perhaps":       "secure",
		"clickhouse://u:s3cret@db.test/lab?ca_file=/ca":          "secure=true",
		"clickhouse://u:s3cret@db.test/lab?secure&ca_file=/none": "no such file",
	} {
		err := dsn.Check()
		if (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: %v, want %q", string(dsn), err, want)
		}
		if shown := fmt.Sprintf("%v %[1]s %[1]q %#[1]v %v", dsn, err); strings.Contains(shown, "s3cret") {
			t.Errorf("%s is shown as %s", string(dsn), shown)
		}
	}
}

func TestOnlyReadsAreSent(t *testing.T) {
	for sql, want := range map[string]bool{
		"select 1": true, " ( -- a\n/* b/c **/ WITH 1 AS a SELECT a)": true, "DESCRIBE events": true,
		"SYSTEM SHUTDOWN": false, "/* /* */ SELECT */ KILL QUERY WHERE 1": false, "-- SELECT": false, "": false,
		"/* a /*/ SELECT */ */ SYSTEM SHUTDOWN": false,
	} {
		if reads.MatchString(sql) != want {
			t.Errorf("%q: read-only = %v", sql, !want)
		}
	}
}
