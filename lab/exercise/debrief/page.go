package debrief

import (
	_ "embed" // for the page
	"io"

	"amberlab/replay/report"
)

// Start is how every page begins.
const Start = "<!DOCTYPE html>\n<html lang=\"en\" data-format=\"amberlab-debrief\">\n"

//go:embed page.html
var pageSource string

// WritePage writes the debrief as one HTML page, which has no script and loads nothing.
func (d *Debrief) WritePage(w io.Writer) error { return report.Render(w, Start, pageSource, d) }
