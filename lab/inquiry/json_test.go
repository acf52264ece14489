package inquiry

import (
	"encoding/json"
	"testing"
)

func TestJSONIsSafeForATerminalAndKeepsItsValue(t *testing.T) {
	const in = "é<\x7f\u009b\u202e\U000e0001"
	text, err := EncodeJSON(in, "")
	var back string
	if err != nil || string(text) != `"é<\u007f\u009b\u202e\udb40\udc01"` || json.Unmarshal(text, &back) != nil || back != in {
		t.Errorf("got %s, %v", text, err)
	}
}
