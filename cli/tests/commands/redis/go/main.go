// Uses go-redis, as it comes, against the given Redis port.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"sync"

	"github.com/redis/go-redis/v9"
)

const workers, rounds = 4, 50

func increment(ctx context.Context, client *redis.Client) error {
	return client.Watch(ctx, func(tx *redis.Tx) error {
		count, err := tx.Get(ctx, "n").Int()
		if err != nil && !errors.Is(err, redis.Nil) {
			return err
		}
		_, err = tx.TxPipelined(ctx, func(pipe redis.Pipeliner) error {
			return pipe.Set(ctx, "n", count+1, 0).Err()
		})
		return err
	}, "n")
}

func main() {
	ctx := context.Background()
	client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:" + os.Args[1]})
	var group sync.WaitGroup
	group.Add(workers)
	for worker := 0; worker < workers; worker++ {
		go func() {
			defer group.Done()
			for done := 0; done < rounds; {
				if err := increment(ctx, client); err == nil {
					done++
				} else if !errors.Is(err, redis.TxFailedErr) {
					log.Fatal(err)
				}
			}
		}()
	}
	group.Wait()
	if count, err := client.Get(ctx, "n").Int(); err != nil || count != workers*rounds {
		log.Fatal(count, err)
	}
	fmt.Println("ok")
}
