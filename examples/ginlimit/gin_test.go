package ginlimit_test

import (
	"net/http"
	"testing"

	"github.com/gin-gonic/gin"

	"github.com/ratelimit/ratelimit/examples/ginlimit"
	"github.com/ratelimit/ratelimit/examples/internal/servetest"
)

func TestWrap(t *testing.T) {
	gin.SetMode(gin.TestMode)
	servetest.CheckAdapter(t, func(limit func(http.Handler) http.Handler, served func(*http.Request)) http.Handler {
		r := gin.New()
		r.Use(ginlimit.Wrap(limit), func(c *gin.Context) { served(c.Request) })
		r.GET("/ok", func(c *gin.Context) { c.String(http.StatusOK, "ok") })
		r.GET("/denied", func(c *gin.Context) { c.Status(http.StatusUnauthorized) })
		return r
	})
}
