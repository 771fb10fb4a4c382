// Package ginlimit is the recipe for gin.
package ginlimit

import (
	"net/http"

	"github.com/gin-gonic/gin"
)

// Wrap turns the middleware from PerIP, Middleware or Enforce into gin's.
func Wrap(limit func(http.Handler) http.Handler) gin.HandlerFunc {
	return func(c *gin.Context) {
		admitted := false
		limit(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			admitted, c.Request = true, r
			c.Next()
			if c.Writer.Written() || r.Context().Err() == nil {
				w.WriteHeader(c.Writer.Status()) // gin writes past w, and a Refund must see the status
			}
		})).ServeHTTP(c.Writer, c.Request)
		if !admitted {
			c.Abort()
		}
	}
}
