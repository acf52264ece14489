//go:build linux

package api

import (
	"net/http"

	"amberlab/lab/exercise"
	"amberlab/lab/exercise/debrief"
)

var errNoExercise = errorf(CodeNotFound, "this server has no exercise (use the address that `amberlab exercise` printed)")

func (c *call) standings() error {
	if c.Exercise == nil {
		return errNoExercise
	}
	return c.reply(http.StatusOK, c.Exercise.Standings())
}

func (c *call) resume() error {
	var asked ResumeRequest
	if err := c.decode(&asked); err != nil {
		return err
	} else if c.Exercise == nil {
		return errNoExercise
	}
	err := c.Exercise.Resume(c.key.Name, asked.Teams...)
	if refusal, ok := refusalOf(err).(*Error); ok { //nolint:errorlint // it is not wrapped
		// The lead is told all of it.
		return errorf(refusal.Code, "%v", err)
	} else if err != nil {
		return err
	}
	return c.standings()
}

func (c *call) debrief() error {
	window := c.params.duration("window")
	switch {
	case c.params.err != nil:
		return c.params.err
	case window < 0:
		return errorf(CodeBadRequest, "the window is negative (give one such as 2m)")
	case c.Exercise == nil:
		return errNoExercise
	}
	record, err := exercise.Read(c.Home, c.Exercise.ID)
	if err != nil {
		return err
	}
	d, err := debrief.Make(c.ctx, c.Home, record, window)
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, d)
}
