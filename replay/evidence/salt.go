package evidence

import (
	"crypto/rand"
	"regexp"
	"slices"
)

// The seal keeps the hashes of the result and the transcript even when an export
// reduces them. The reduced copy gives all the other bytes, so without a salt
// that it lacks, a short value that was withheld could be guessed.
var salt = regexp.MustCompile(`\A\{"salt":"[A-Z2-7]+",`)

// salted puts a new salt at the start of the JSON object that text starts with.
func salted(text []byte) []byte { return slices.Concat([]byte(`{"salt":"`+rand.Text()+`",`), text[1:]) }

// Unsalted returns a sealed result or transcript as SaveResult would write it.
func Unsalted(text []byte) []byte { return salt.ReplaceAllLiteral(text, []byte("{")) }
