package echolimit_test

import (
	"net/http"
	"testing"

	"github.com/labstack/echo/v5"

	"github.com/ratelimit/ratelimit/examples/echolimit"
	"github.com/ratelimit/ratelimit/examples/internal/servetest"
)

func TestWrap(t *testing.T) {
	servetest.CheckAdapter(t, func(limit func(http.Handler) http.Handler, served func(*http.Request)) http.Handler {
		e := echo.New()
		e.Use(echolimit.Wrap(limit))
		e.GET("/ok", func(c *echo.Context) error {
			served(c.Request())
			return c.String(http.StatusOK, "ok")
		})
		e.GET("/denied", func(c *echo.Context) error {
			served(c.Request())
			return echo.ErrUnauthorized
		})
		return e
	})
}
