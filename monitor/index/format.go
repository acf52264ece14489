package index

import (
	"fmt"
	"strings"
)

// Format is the layout of a query's result. A FORMAT clause in the SQL
// overrides it.
type Format string

// The formats.
const (
	FormatTable     Format = "table" // aligned, for people
	FormatTSV       Format = "tsv"
	FormatTSVHeader Format = "tsv-header" // with a first row of column names
	FormatCSV       Format = "csv"
	FormatCSVHeader Format = "csv-header" // with a first row of column names
	FormatJSON      Format = "json"       // one array of objects
)

// formatTyped is for Select alone.
const formatTyped Format = "Typed"

// ParseFormat reads the name of a Format, in either case.
func ParseFormat(name string) (Format, error) {
	format := Format(strings.ToLower(name))
	if _, ok := layouts[format]; !ok {
		return "", fmt.Errorf("unknown format %q (use table, tsv, csv or json)", name)
	}
	return format, nil
}

// WithHeader returns the variant of f that names its columns.
func (f Format) WithHeader() Format {
	switch f {
	case FormatTSV:
		return FormatTSVHeader
	case FormatCSV:
		return FormatCSVHeader
	default:
		return f
	}
}

// layout is a Format in ClickHouse's terms.
type layout struct {
	name     string
	settings []string
}

var jsonSettings = []string{
	"--output_format_json_quote_64bit_integers=0",
	"--output_format_json_escape_forward_slashes=0",
	"--output_format_json_validate_utf8=1",
	"--date_time_output_format=iso",
}

var layouts = map[Format]layout{
	FormatTSV:       {name: "TSV"},
	FormatTSVHeader: {name: "TSVWithNames"},
	FormatCSV:       {name: "CSV"},
	FormatCSVHeader: {name: "CSVWithNames"},
	FormatJSON:      {"JSONEachRow", append([]string{"--output_format_json_array_of_rows=1"}, jsonSettings...)},
	formatTyped:     {"JSONCompactEachRowWithNamesAndTypes", jsonSettings},
	FormatTable: {"PrettyCompactNoEscapesMonoBlock", []string{
		"--output_format_pretty_max_rows=10000",
		"--output_format_pretty_row_numbers=0",
		"--output_format_pretty_single_large_number_tip_threshold=0",
		"--output_format_pretty_display_footer_column_names=0",
	}},
}
