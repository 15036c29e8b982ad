// go-redis, with its lock and rate-limit libraries. See ../other_languages.py.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"reflect"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}

func expect(what string, got, want any) {
	if !reflect.DeepEqual(got, want) {
		log.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func main() {
	ctx := context.Background()
	client := redis.NewClient(&redis.Options{
		Addr: "127.0.0.1:" + os.Args[1], DB: 2, ClientName: "shop", ReadTimeout: time.Minute,
	})
	limiter := redis_rate.NewLimiter(client)
	allowed := func() int {
		return must(limiter.Allow(ctx, "caller", redis_rate.PerHour(2))).Allowed
	}

	must(client.Set(ctx, "page", "html", time.Hour).Result())
	must(client.TxPipelined(ctx, func(pipe redis.Pipeliner) error {
		pipe.HSet(ctx, "session", "user", "7")
		pipe.Expire(ctx, "session", time.Hour)
		return nil
	}))
	must(client.FunctionLoad(ctx, "#!lua name=shop\n"+
		"redis.register_function('read', function(keys) return redis.call('GET', keys[1]) end)").Result())
	lock := must(redislock.Obtain(ctx, client, "job", time.Hour, nil))
	expect("first request", allowed(), 1)

	fmt.Println("kill the server")
	must(bufio.NewReader(os.Stdin).ReadString('\n'))

	expect("page", must(client.Get(ctx, "page").Result()), "html")
	expect("miss", client.Get(ctx, "absent").Err(), redis.Nil)
	expect("session", must(client.HGetAll(ctx, "session").Result()), map[string]string{"user": "7"})
	expect("function", must(client.FCall(ctx, "read", []string{"page"}).Result()), "html")
	expect("second request", allowed(), 1)
	expect("third request", allowed(), 0)
	_, err := redislock.Obtain(ctx, client, "job", time.Hour, nil)
	expect("a second holder", err, redislock.ErrNotObtained)
	expect("refresh", lock.Refresh(ctx, time.Hour, nil), nil)
	expect("release", lock.Release(ctx), nil)
	expect("COMMAND", must(client.Command(ctx).Result())["get"].ReadOnly, true)
	fmt.Println("passed")
}
