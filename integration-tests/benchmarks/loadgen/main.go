// Command loadgen writes the benchmarks' Kafka records and applies their fixed-rate load.
//
// It shares its cores with the server that it measures, so it does as little as it can.
// Commands that measure print one JSON object.
package main

import (
	"encoding/json"
	"flag"
	"log"
	"os"
	"runtime"
	"runtime/debug"
	"time"
)

type options struct {
	brokers       string
	topic         string
	partitions    int
	url           string
	authorization string
	count         int64
	rate          int64
	duration      time.Duration
}

type command func(options) (report any, err error)

var commands = map[string]command{
	"fill":    fill,
	"produce": produce,
	"seed":    seed,
	"ingest":  ingest,
	"lookups": lookups,
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("loadgen: ")
	var o options
	flag.StringVar(&o.brokers, "brokers", "", "Kafka's address")
	flag.StringVar(&o.topic, "topic", "", "the topic to write")
	flag.IntVar(&o.partitions, "partitions", 1, "how many partitions the topic has")
	flag.StringVar(&o.url, "url", "", "an HTTP URL that lacks only the account id, or redis://HOST:PORT")
	flag.StringVar(&o.authorization, "authorization", "", "the Authorization header")
	flag.Int64Var(&o.count, "count", 0, "how many records or accounts")
	flag.Int64Var(&o.rate, "rate", 0, "records or lookups a second")
	flag.DurationVar(&o.duration, "duration", 0, "how long to keep the rate up")
	flag.Parse()
	run, known := commands[flag.Arg(0)]
	if !known {
		log.Fatal("usage: loadgen [flags] fill|produce|seed|ingest|lookups")
	}

	// Neither a collection nor a wait for a scheduler slot may show up as the server's latency.
	debug.SetGCPercent(800)
	runtime.GOMAXPROCS(runtime.NumCPU() + 2)

	report, err := run(o)
	if err == nil && report != nil {
		err = json.NewEncoder(os.Stdout).Encode(report)
	}
	if err != nil {
		log.Fatalf("%s: %v", flag.Arg(0), err)
	}
}
