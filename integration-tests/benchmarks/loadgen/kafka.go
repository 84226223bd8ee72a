package main

import (
	"bufio"
	"bytes"
	"context"
	"os"

	"github.com/twmb/franz-go/pkg/kgo"
)

// topicWriter puts record number n on partition n modulo the number of partitions.
type topicWriter struct {
	client     *kgo.Client
	partitions int64
	outcome    *kgo.FirstErrPromise
}

func openTopic(o options) (*topicWriter, error) {
	client, err := kgo.NewClient(
		kgo.SeedBrokers(o.brokers),
		kgo.DefaultProduceTopic(o.topic),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.Lz4Compression()),
		kgo.MaxBufferedRecords(200_000),
		kgo.DisableClientMetrics(),
	)
	if err != nil {
		return nil, err
	}
	outcome := kgo.AbortingFirstErrPromise(client)
	return &topicWriter{client, int64(o.partitions), outcome}, nil
}

func (w *topicWriter) send(number int64, key, value []byte) {
	record := &kgo.Record{Partition: int32(number % w.partitions), Key: key, Value: value}
	w.client.Produce(context.Background(), record, w.outcome.Promise())
}

func (w *topicWriter) put(row account) {
	w.send(row.id, row.key(), row.json())
}

func (w *topicWriter) flush() error {
	if err := w.client.Flush(context.Background()); err != nil {
		return err
	}
	return w.outcome.Err()
}

// fill takes up the offsets below a seam. The records are not JSON, so a job that read one would fail.
func fill(o options) (any, error) {
	topic, err := openTopic(o)
	if err != nil {
		return nil, err
	}
	filler := []byte("-")
	for number := range o.count {
		topic.send(number, nil, filler)
	}
	return nil, topic.flush()
}

// produce makes a record of each line of standard input: a value, or a key, a tab and a value.
func produce(o options) (any, error) {
	topic, err := openTopic(o)
	if err != nil {
		return nil, err
	}
	lines := bufio.NewScanner(bufio.NewReaderSize(os.Stdin, 1<<20))
	for number := int64(0); lines.Scan(); number++ {
		key, value, hasKey := bytes.Cut(bytes.Clone(lines.Bytes()), []byte("\t"))
		if !hasKey {
			key, value = nil, key
		}
		topic.send(number, key, value)
	}
	if err := lines.Err(); err != nil {
		return nil, err
	}
	return nil, topic.flush()
}
