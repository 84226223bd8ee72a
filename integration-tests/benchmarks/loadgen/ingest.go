package main

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"time"
)

const (
	batchInterval = 5 * time.Millisecond
	pollInterval  = time.Millisecond
	seedBatchRows = 100_000
)

type accountWriter interface {
	put(account)
	// flush returns once everything put so far is acknowledged.
	flush() error
}

// openWriter writes to the topic, or to Redis itself, which cannot follow one.
func openWriter(o options) (accountWriter, error) {
	if address, isRedis := strings.CutPrefix(o.url, "redis://"); isRedis {
		return openRedis(address)
	}
	return openTopic(o)
}

// seed writes the first version of every account.
func seed(o options) (any, error) {
	writer, err := openWriter(o)
	if err != nil {
		return nil, err
	}
	for first := int64(0); first < o.count; first += seedBatchRows {
		for id := first; id < min(first+seedBatchRows, o.count); id++ {
			writer.put(account{id: id})
		}
		if err := writer.flush(); err != nil {
			return nil, err
		}
	}
	return nil, nil
}

type ingestReport struct {
	RecordsPerSecond float64 `json:"records_per_second"`
	// Freshness runs from the acknowledgement of a batch until a lookup shows its last row.
	Freshness *percentiles `json:"freshness"`
}

type acknowledged struct {
	row account
	at  time.Time
}

// ingest updates random accounts at a fixed rate, and times their way to a reader.
func ingest(o options) (any, error) {
	writer, err := openWriter(o)
	if err != nil {
		return nil, err
	}
	reader, err := dial(o)
	if err != nil {
		return nil, err
	}
	// There is room for every batch, so a slow reader cannot slow the writer.
	probes := make(chan acknowledged, o.duration/batchInterval+1)
	var report ingestReport
	var writeErr error
	go func() {
		defer close(probes)
		report.RecordsPerSecond, writeErr = writeAtRate(o, writer, probes)
	}()

	var delays []time.Duration
	for probe := range probes {
		if err := awaitVisible(reader, probe); err != nil {
			return nil, err
		}
		delays = append(delays, time.Since(probe.at))
	}
	report.Freshness = summarize(delays)
	return report, writeErr
}

// writeAtRate sends all that is due at each tick, and returns the rate that it reached.
func writeAtRate(o options, writer accountWriter, probes chan<- acknowledged) (float64, error) {
	ticker := time.NewTicker(batchInterval)
	defer ticker.Stop()
	start := time.Now()
	var written int64
	for time.Since(start) < o.duration {
		<-ticker.C
		due := int64(time.Since(start).Seconds() * float64(o.rate))
		if written == due {
			continue
		}
		// The clock makes versions rise from one run to the next on the same topic.
		row := account{version: time.Now().UnixMicro()}
		for ; written < due; written++ {
			row.id = rand.Int64N(o.count)
			writer.put(row)
		}
		if err := writer.flush(); err != nil {
			return 0, err
		}
		probes <- acknowledged{row, time.Now()}
	}
	return float64(written) / time.Since(start).Seconds(), nil
}

func awaitVisible(reader *connection, probe acknowledged) error {
	for time.Since(probe.at) < answerTimeout {
		if err := reader.ask(probe.row.id); err != nil {
			return err
		}
		version, err := reader.receive()
		if err != nil || version >= probe.row.version {
			return err
		}
		time.Sleep(pollInterval)
	}
	return fmt.Errorf("account %d never reached version %d", probe.row.id, probe.row.version)
}
