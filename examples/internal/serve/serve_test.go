package serve

import (
	"context"
	"errors"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTheStoreIsFlushedAtExit(t *testing.T) {
	errUnflushed := errors.New("the store is down")
	app := App{Handler: http.NotFoundHandler(), Flush: func(ctx context.Context) error {
		assert.NoError(t, ctx.Err(), "the flush has time of its own")
		return errUnflushed
	}}
	interrupted, interrupt := context.WithCancel(t.Context())
	interrupt()
	assert.ErrorIs(t, app.run(interrupted, "127.0.0.1:0"), errUnflushed)
}
