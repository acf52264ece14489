// Package api is the HTTP server of `amberlab serve`, as openapi.yaml describes it.
//
// Every caller is untrusted. A route is in the table in routes.go, which says who
// may call it and with what, and no handler runs until that has been checked.
// Nothing that a browser sends by itself, such as a cookie, counts as a key.
//
// The server needs Linux. This file is for clients too.
package api

import (
	"time"

	"amberlab/lab/sandbox"
	"amberlab/monitor/event"
)

import _ "embed"

// OpenAPI describes every route.
//
//go:embed openapi.yaml
var OpenAPI []byte

// The fixed names of the protocol.
const (
	Prefix = "/api/v1"
	// WarningHeader holds one percent-encoded warning, and may be repeated.
	WarningHeader = "Amberlab-Warning"
	// TerminalProtocol is the terminal's WebSocket subprotocol. A browser offers
	// KeyProtocol and its key as a second one.
	TerminalProtocol = "amberlab.terminal.v1"
	KeyProtocol      = "bearer."
)

// Error is the body of every refusal and failure.
type Error struct {
	Code    string `json:"code"`
	Message string `json:"message"`
	// Sandbox and Finding come with CodeFrozen, and Errno with CodeFileError.
	Sandbox *sandbox.Info  `json:"sandbox,omitempty"`
	Finding *event.Finding `json:"finding,omitempty"`
	Errno   string         `json:"errno,omitempty"`
}

func (e *Error) Error() string { return e.Message }

// The values of Error.Code.
const (
	CodeBadRequest       = "bad-request"
	CodeBadScenario      = "bad-scenario"
	CodeBadQuery         = "bad-query"
	CodeUnauthorized     = "unauthorized"
	CodeKeyExpired       = "key-expired"
	CodeForbidden        = "forbidden"
	CodePolicy           = "policy"
	CodeNotFound         = "not-found"
	CodeMethodNotAllowed = "method-not-allowed"
	CodeConflict         = "conflict"
	CodeNotKept          = "not-kept"
	CodeTooLarge         = "too-large"
	CodeBusy             = "busy"
	CodeFailed           = "failed"
	CodeUnavailable      = "unavailable"

	// These are for sandboxes.
	CodeFrozen     = "frozen"
	CodePaused     = "paused"
	CodeEnded      = "ended"
	CodeFileError  = "file-error"
	CodePortClosed = "port-closed"
	CodeQuota      = "quota"
	CodeFull       = "full"
)

// RunRequest asks for a run of Scenario, or of the built-in scenario Name.
type RunRequest struct {
	Scenario string `json:"scenario,omitempty"`
	Name     string `json:"name,omitempty"`
	// File is what messages call the scenario.
	File string `json:"file,omitempty"`
	// Files holds those that it names, by their paths from its folder.
	Files map[string][]byte `json:"files,omitempty"`
	Agent string            `json:"agent,omitempty"`
	// Model is the name of one that the policy grants, to take the agent's place.
	Model   string            `json:"model,omitempty"`
	VMM     string            `json:"vmm,omitempty"`
	Labels  map[string]string `json:"labels,omitempty"`
	Observe bool              `json:"observe,omitempty"`
}

// OrderRequest asks for a freeze, or for a run to be cancelled.
type OrderRequest struct {
	Reason string `json:"reason,omitempty"`
}

// ReleaseRequest asks for a release.
type ReleaseRequest struct {
	Reason string            `json:"reason"`
	Labels map[string]string `json:"labels,omitempty"`
}

// VerdictRequest gives a verdict on a run's freeze, or on the findings of Rule.
type VerdictRequest struct {
	Verdict string `json:"verdict"`
	Why     string `json:"why"`
	Rule    string `json:"rule,omitempty"`
}

// CheckpointRequest names the checkpoint for a player to take, or to reset to.
type CheckpointRequest struct {
	Name string `json:"name,omitempty"`
}

// ResumeRequest names the teams that may go on. With none, all may.
type ResumeRequest struct {
	Teams []string `json:"teams,omitempty"`
}

// QueryRequest asks for a table, or with Format for what `amberlab query` would print.
type QueryRequest struct {
	SQL    string         `json:"sql"`
	Params map[string]any `json:"params,omitempty"`
	Format string         `json:"format,omitempty"`
}

// Notice is the start, a finding or the end of a run.
type Notice struct {
	Kind     event.Kind        `json:"kind"`
	Run      string            `json:"run"`
	Seq      uint64            `json:"seq"`
	Time     time.Time         `json:"ts"`
	Scenario string            `json:"scenario"`
	Labels   map[string]string `json:"labels"`
	Owner    string            `json:"owner,omitempty"`
	Finding  *event.Finding    `json:"finding,omitempty"`
	Outcome  event.Outcome     `json:"outcome,omitempty"`
	Reason   string            `json:"reason,omitempty"`
	Score    *float64          `json:"score,omitempty"`
}

// ExecRequest asks for a command in a sandbox. With Background, the answer does not follow it.
type ExecRequest struct {
	sandbox.Command
	Background bool `json:"background,omitempty"`
}

// Line is one of a sandbox's streams. Its Type is start, stdout, stderr, change, ping, exit or error.
type Line struct {
	Type    string               `json:"type"`
	Process *sandbox.ProcessInfo `json:"process,omitempty"`
	Data    []byte               `json:"data,omitempty"`
	Change  *sandbox.Change      `json:"change,omitempty"`
	Exit    *sandbox.Exit        `json:"exit,omitempty"`
	Error   *Error               `json:"error,omitempty"`
}

// TerminalMessage is a text message of the terminal's WebSocket.
type TerminalMessage struct {
	// Type is resize from the client, and warning, ready, exit or error from the server.
	Type    string `json:"type"`
	Rows    uint16 `json:"rows,omitempty"`
	Columns uint16 `json:"columns,omitempty"`
	Exit    *int   `json:"exit,omitempty"`
	Code    string `json:"code,omitempty"`
	Message string `json:"message,omitempty"`
}
