// Package ginlimit adapts the middleware to gin. Copy it into your program.
package ginlimit

import (
	"net/http"

	"github.com/gin-gonic/gin"
)

// Wrap turns the middleware from PerIP, Middleware or Enforce into gin middleware.
func Wrap(limit func(http.Handler) http.Handler) gin.HandlerFunc {
	return func(c *gin.Context) {
		admitted := false
		limit(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			admitted, c.Request = true, r
			c.Next()
			if c.Writer.Written() || r.Context().Err() == nil {
				w.WriteHeader(c.Writer.Status()) // gin does not write through w, but a Refund rule needs the status.
			}
		})).ServeHTTP(c.Writer, c.Request)
		if !admitted {
			c.Abort()
		}
	}
}
