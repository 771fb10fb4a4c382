package redisstore_test

import (
	"context"
	"log"
	"net/http"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/redisstore"
)

func Example() {
	mux := http.NewServeMux()

	rdb := redis.NewClient(&redis.Options{Addr: "localhost:6379"})
	lim, err := ratelimit.NewTokenBucket(100, time.Minute,
		ratelimit.WithName("api"), ratelimit.WithStore(redisstore.New(rdb)))
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(http.ListenAndServe(":8080", ratelimit.Middleware(lim)(mux)))
}

func ExampleStore_Check() {
	start := func(ctx context.Context) error {
		store := redisstore.New(redis.NewClient(&redis.Options{Addr: "localhost:6379"}))
		if err := store.Check(ctx); err != nil {
			return err // a wrong address, password, rights or kind of client
		}
		lim, err := ratelimit.NewTokenBucket(100, time.Minute,
			ratelimit.WithName("api"), ratelimit.WithStore(store))
		if err != nil {
			return err
		}
		http.Handle("/", ratelimit.Middleware(lim)(http.NotFoundHandler()))
		return nil
	}
	if err := start(context.Background()); err != nil {
		log.Fatal(err)
	}
}
