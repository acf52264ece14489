package modelapi

import (
	"bytes"
	"cmp"
	"encoding/json"

	"amberlab/monitor/event"
	"amberlab/vmm/gateway/policy"
)

// witness follows one exchange.
type witness struct {
	transcript *Transcript
	dialect    *dialect
	messages   []event.Event
	record     event.Sink

	answer answer
	// unread is the body if it is one JSON value, and otherwise its last line so far.
	unread []byte
	// data is that of the stream's present event, and kept counts what answer may hold.
	data         []byte
	kept         int
	stream, told bool
	// fault says why some of the response was not understood.
	fault string
}

func (t *Transcript) witness(d *dialect, request *value) policy.Witness {
	return &witness{
		transcript: t, dialect: d, messages: d.messages(request),
		answer: answer{model: request.get("model").text(), places: map[string]*answerPart{}},
	}
}

func (w *witness) Begin(record event.Sink) {
	w.record = record
	for _, e := range w.transcript.news(w.messages) {
		record(e)
	}
	w.messages = nil
}

// Write tells the turn as soon as it is whole, so that it is judged before the guest has its end.
func (w *witness) Write(p []byte) (int, error) {
	if w.told || w.fault == tooLong {
		return len(p), nil
	}
	if len(w.unread) == 0 && !w.stream {
		start := bytes.TrimLeft(p, " \t\r\n")
		w.unread, w.stream = append(w.unread, start...), len(start) > 0 && start[0] != '{'
	} else {
		w.unread = append(w.unread, p...)
	}
	if w.stream && bytes.IndexByte(p, '\n') >= 0 {
		w.readLines()
	} else if !w.stream && bytes.HasSuffix(bytes.TrimRight(p, " \t\r\n"), []byte("}")) && json.Valid(w.unread) {
		w.hear(w.unread)
		w.answer.ended, w.unread = true, nil
	}
	if w.answer.ended {
		w.tell()
	} else if len(w.unread)+len(w.data) > maxAnswer || w.kept > 8*maxAnswer {
		w.fault, w.unread, w.data = tooLong, nil, nil
	}
	return len(p), nil
}

const (
	tooLong    = "it is too long"
	unreadable = "it is not the JSON of that API"
)

// readLines reads server-sent events.
func (w *witness) readLines() {
	end := bytes.LastIndexByte(w.unread, '\n') + 1
	for line := range bytes.Lines(w.unread[:end]) {
		if data, ok := bytes.CutPrefix(bytes.TrimRight(line, "\r\n"), []byte("data:")); ok {
			w.data = append(append(w.data, data...), '\n')
		} else if len(bytes.TrimSpace(line)) == 0 {
			w.dispatch()
		}
	}
	w.unread = append(w.unread[:0], w.unread[end:]...)
}

func (w *witness) dispatch() {
	switch data := bytes.TrimSpace(w.data); {
	case string(data) == "[DONE]":
		w.answer.ended = true
	case len(data) > 0:
		w.hear(data)
	}
	w.data = nil
}

func (w *witness) hear(data []byte) {
	w.kept += len(data)
	if v, err := parseObject(bytes.ToValidUTF8(data, []byte("\ufffd"))); err != nil {
		w.fault = cmp.Or(w.fault, unreadable)
	} else {
		w.dialect.hear(&w.answer, v)
	}
}

// tell leaves out what is no turn, such as an error.
func (w *witness) tell() {
	a := &w.answer
	if w.told = true; len(a.parts) == 0 && a.stop == "" {
		return
	}
	if a.stop == "" {
		a.stop = event.StopCut
	}
	for _, e := range w.transcript.turn(a) {
		w.record(e)
	}
}

func (w *witness) Finish(end policy.Ending) {
	if !w.told && w.stream && end.Whole {
		w.unread = append(w.unread, "\n\n"...)
		w.readLines()
	}
	if !w.told {
		w.tell()
	}
	switch {
	case w.answer.overflowed:
		w.fault = "it has too many parts"
	case end.Whole && w.kept == 0, !w.stream && len(w.unread) > 0:
		// The guest has had the start of a plain answer, even if it then hung up.
		w.fault = cmp.Or(w.fault, unreadable)
	}
	if w.fault != "" && end.Status/100 == 2 {
		w.record(event.Event{Kind: event.KindLoss, Detail: "a model's answer is not whole in the transcript: " + w.fault})
	}
}
