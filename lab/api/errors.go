//go:build linux

package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"amberlab/lab/admission"
	"amberlab/lab/inquiry"
	"amberlab/lab/run"
	"amberlab/monitor/index"
	"amberlab/replay/evidence"
	"amberlab/replay/timeline"
)

var statusOf = map[string]int{
	CodeBadRequest: http.StatusBadRequest, CodeBadScenario: http.StatusBadRequest, CodeBadQuery: http.StatusBadRequest,
	CodeUnauthorized: http.StatusUnauthorized, CodeKeyExpired: http.StatusUnauthorized,
	CodeForbidden: http.StatusForbidden, CodePolicy: http.StatusForbidden,
	CodeNotFound: http.StatusNotFound, CodeMethodNotAllowed: http.StatusMethodNotAllowed,
	CodeConflict: http.StatusConflict, CodeNotKept: http.StatusConflict,
	CodeTooLarge: http.StatusRequestEntityTooLarge, CodeBusy: http.StatusTooManyRequests,
	CodeFailed: http.StatusInternalServerError, CodeUnavailable: http.StatusServiceUnavailable,
	CodeFrozen: http.StatusConflict, CodePaused: http.StatusConflict, CodeEnded: http.StatusGone,
	CodeFileError: http.StatusUnprocessableEntity, CodePortClosed: http.StatusBadGateway,
	CodeQuota: http.StatusTooManyRequests, CodeFull: http.StatusTooManyRequests,
}

var errStopping = errorf(CodeUnavailable, "the server is stopping (try again once it is back)")

func errorf(code, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

// explain gives an error its code. What ended the request is the better cause, if anything did.
func (c *call) explain(err error) *Error {
	for _, err := range []error{context.Cause(c.ctx), err} {
		if known, ok := errors.AsType[*Error](err); ok {
			return known
		}
	}
	if known := explainSandbox(err); known != nil {
		return known
	}
	code := CodeFailed
	switch {
	case is[admission.Refusal](err):
		code = CodePolicy
	case is[run.ScenarioError](err):
		code = CodeBadScenario
	case is[*index.QueryError](err):
		code = CodeBadQuery
	case is[inquiry.Mistake](err), errors.Is(err, timeline.ErrNoSuchStep), errors.Is(err, evidence.ErrNoSuchMachine):
		code = CodeBadRequest
	case is[inquiry.Untimely](err), is[run.Refusal](err):
		code = CodeConflict
	case errors.Is(err, evidence.ErrNotKept):
		code = CodeNotKept
	case errors.Is(err, evidence.ErrNoSuchRun):
		code = CodeNotFound
	case c.life.Err() != nil:
		return errStopping
	}
	return &Error{Code: code, Message: c.Home.Explain(err).Error()}
}
