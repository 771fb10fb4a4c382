package redisstore_test

import (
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
