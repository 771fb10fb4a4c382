// Package echolimit is the recipe for echo.
package echolimit

import (
	"net/http"

	"github.com/labstack/echo/v5"
)

// Wrap turns the middleware from PerIP, Middleware or Enforce into echo's. With only
// echo.WrapMiddleware, a handler's error is sent after a Refund has taken the silence for a 200.
func Wrap(limit func(http.Handler) http.Handler) echo.MiddlewareFunc {
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return echo.WrapMiddleware(limit)(func(c *echo.Context) error {
			err := next(c)
			if err != nil {
				c.Echo().HTTPErrorHandler(c, err)
			}
			return err
		})
	}
}
