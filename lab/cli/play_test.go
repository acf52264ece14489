package cli

import (
	"testing"
	"time"
)

func TestAnAttemptsTime(t *testing.T) {
	now := time.Date(2030, 1, 31, 0, 10, 0, 0, time.FixedZone("", 3600))
	for text, ago := range map[string]time.Duration{"4m": 4 * time.Minute, "00:05": 5 * time.Minute, "23:55:30": 870 * time.Second, "2030-01-30T23:00:00Z": 10 * time.Minute} {
		if at, err := parseMoment(text, now); err != nil || now.Sub(at) != ago {
			t.Errorf("%s is %v, %v, want %v ago", text, at, err, ago)
		}
	}
	if _, err := parseMoment("earlier", now); !isBadInput(err) {
		t.Errorf("got %v", err)
	}
}
