//go:build linux

package e2b

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"connectrpc.com/connect"
	"github.com/dustin/go-humanize"

	"amberlab/lab/sandbox"
)

// The SDKs look for the last three words of the one, and the last four of the other.
const (
	notRunning = "a running sandbox was not found"
	portClosed = "the port is not open"
)

// failure is an error as the SDKs read it.
type failure struct {
	Status  int    `json:"code"`
	Message string `json:"message"`
}

func (f *failure) Error() string { return f.Message }

func failf(status int, format string, args ...any) *failure {
	return &failure{status, fmt.Sprintf(format, args...)}
}

func invalidf(format string, args ...any) error { return failf(http.StatusBadRequest, format, args...) }

func unsupported(what, remedy string) error {
	return failf(http.StatusNotImplemented, "amberlab does not support %s (%s)", what, remedy)
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

var statusOfErrno = map[string]int{
	"ENOENT": http.StatusNotFound, "EEXIST": http.StatusConflict, "ENOSPC": http.StatusInsufficientStorage,
	"EACCES": http.StatusForbidden, "EPERM": http.StatusForbidden, "EROFS": http.StatusForbidden,
}

// explain picks the status from which the SDKs make the fitting exception. A freeze
// is 423, since they give a meaning of their own to 404 and 409 and drop the message.
func (c *call) explain(err error) *failure {
	if known, ok := errors.AsType[*failure](err); ok {
		return known
	} else if over, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return failf(http.StatusRequestEntityTooLarge, "the body is larger than the limit of %s (send less)", humanize.IBytes(uint64(over.Limit)))
	}
	status, dataPlane := http.StatusInternalServerError, c.key.ID == ""
	refused, _ := errors.AsType[*sandbox.FileError](err)
	switch {
	case is[*sandbox.FrozenError](err):
		status = http.StatusLocked
	case refused != nil:
		if status = statusOfErrno[refused.Errno]; status == 0 {
			status = http.StatusBadRequest
		}
	case dataPlane && (errors.Is(err, sandbox.ErrPaused) || errors.Is(err, sandbox.ErrEnded)):
		return failf(http.StatusBadGateway, "%s: %v", notRunning, err)
	case errors.Is(err, sandbox.ErrPortClosed):
		return failf(http.StatusBadGateway, "%s: %v", portClosed, err)
	case errors.Is(err, sandbox.ErrInvalid), errors.Is(err, sandbox.ErrBadScenario):
		status = http.StatusBadRequest
	case errors.Is(err, sandbox.ErrPolicy):
		status = http.StatusForbidden
	case errors.Is(err, sandbox.ErrNotFound), errors.Is(err, sandbox.ErrEnded):
		status = http.StatusNotFound
	case errors.Is(err, sandbox.ErrPaused), errors.Is(err, sandbox.ErrConflict):
		status = http.StatusConflict
	case errors.Is(err, sandbox.ErrQuota), errors.Is(err, sandbox.ErrFull):
		status = http.StatusTooManyRequests
	case errors.Is(err, sandbox.ErrStopping), errors.Is(err, context.Canceled):
		status = http.StatusServiceUnavailable
	case errors.Is(err, context.DeadlineExceeded):
		status = http.StatusGatewayTimeout
	}
	return &failure{status, c.host.Home.Explain(err).Error()}
}

var codeOfStatus = map[int]connect.Code{
	http.StatusBadRequest: connect.CodeInvalidArgument, http.StatusUnauthorized: connect.CodeUnauthenticated,
	http.StatusForbidden: connect.CodePermissionDenied, http.StatusNotFound: connect.CodeNotFound,
	http.StatusConflict: connect.CodeAlreadyExists, http.StatusLocked: connect.CodeFailedPrecondition,
	http.StatusRequestEntityTooLarge: connect.CodeResourceExhausted, http.StatusTooManyRequests: connect.CodeResourceExhausted,
	http.StatusInsufficientStorage: connect.CodeResourceExhausted, http.StatusInternalServerError: connect.CodeInternal,
	http.StatusNotImplemented: connect.CodeUnimplemented, http.StatusBadGateway: connect.CodeUnavailable,
	http.StatusServiceUnavailable: connect.CodeUnavailable, http.StatusGatewayTimeout: connect.CodeDeadlineExceeded,
}

// rpcError is explain for Connect. It keeps nil.
func (c *call) rpcError(err error) error {
	if err == nil || is[*connect.Error](err) {
		return err
	} else if errors.Is(err, sandbox.ErrConflict) {
		return connect.NewError(connect.CodeFailedPrecondition, err)
	}
	f := c.explain(err)
	return connect.NewError(codeOfStatus[f.Status], f)
}

func (c *call) fail(err error) {
	if isRPC(c.r.Pattern) {
		_ = connect.NewErrorWriter().Write(c.w, c.r, c.rpcError(err))
		return
	}
	f := c.explain(err)
	// The SDKs would retry others too, and a second try at those could not do better.
	if f.Status != http.StatusTooManyRequests && f.Status != http.StatusServiceUnavailable {
		c.w.Header().Set("Should-Retry", "false")
	}
	_ = c.reply(f.Status, f)
}
