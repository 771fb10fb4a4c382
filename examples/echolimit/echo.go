// Package echolimit adapts the middleware to echo. Copy it into your program.
package echolimit

import (
	"net/http"

	"github.com/labstack/echo/v5"
)

// Wrap turns the middleware from PerIP, Middleware or Enforce into echo middleware. It sends a handler's
// error before the limit returns. With echo.WrapMiddleware alone, a Refund rule would see no status yet,
// and treat the failure as a 200.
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
