package journal

import (
	"encoding/json"
	"reflect"
	"testing"

	"amberlab/monitor/event"
)

const usual = `{"seq":7,"ts":"2026-03-04T05:06:07.000000008Z","source":"guest","kind":"open","pid":12,"uid":0,"exit":3,"path":"/a,b}"}`

func TestAUsualEventIsPlain(t *testing.T) {
	if d := (decoder{}); !d.plain([]byte(usual)) {
		t.Error("it was left to encoding/json")
	}
}

func FuzzDecoderAgreesWithJSON(f *testing.F) {
	for _, seed := range []string{
		usual, `{}`, `{"seq":1,}`, `{"seq":01}`, `{"seq":1}x`, `{"SEQ":1}`, `{"seq":"1"}`, `{"seq":1,"seq":2}`, `{"seq":`, `{"seq"`,
		`{"pid":4294967296}`, `{"seq":18446744073709551616}`, `{"result":-1}`, `{"uid":null}`, `{"run":1}`, `{"ts":"x"}`, `{"ts":1}`,
		`{"path":"a\"b"}`, `{"path":"a\"}`, "{\"path\":\"\xff\"}", "{\"path\":\"\n\"}", `{"path":1}`, `{"path":"a"b}`, `{"path":"}`, `{"args":"a"}`, `{"held":1}`,
	} {
		f.Add([]byte(seed))
	}
	d := decoder{}
	f.Fuzz(func(t *testing.T, body []byte) {
		var want event.Event
		wantErr := json.Unmarshal(body, &want)
		if got, err := d.decode(body); (err == nil) != (wantErr == nil) || !reflect.DeepEqual(got, want) {
			t.Errorf("%q gives %+v, %v; want %+v, %v", body, got, err, want, wantErr)
		}
	})
}
