package main

import (
	"bufio"
	"bytes"
	"fmt"
	"net"
)

// The key has the shape of those that redis-benchmark asks for.
const redisKey = "$20\r\naccount:%012d\r\n"

type redisProtocol struct{}

func (redisProtocol) appendRequest(buffer []byte, id int64) []byte {
	return fmt.Appendf(buffer, "*2\r\n$3\r\nGET\r\n"+redisKey, id)
}

func (redisProtocol) isComplete(answer []byte) bool {
	length := numberAfter(answer, "$")
	_, body, found := bytes.Cut(answer, []byte("\r\n"))
	return found && (length < 0 || int64(len(body)) >= length+2)
}

// redisWriter pipelines SET commands.
type redisWriter struct {
	stream     *bufio.ReadWriter
	unanswered int
}

func openRedis(address string) (*redisWriter, error) {
	connection, err := net.Dial("tcp", address)
	if err != nil {
		return nil, err
	}
	stream := bufio.NewReadWriter(bufio.NewReader(connection), bufio.NewWriterSize(connection, 1<<16))
	return &redisWriter{stream: stream}, nil
}

func (w *redisWriter) put(row account) {
	value := row.json()
	// A bufio.Writer keeps its first error for Flush.
	_, _ = fmt.Fprintf(w.stream, "*3\r\n$3\r\nSET\r\n"+redisKey+"$%d\r\n%s\r\n", row.id, len(value), value)
	w.unanswered++
}

func (w *redisWriter) flush() error {
	if err := w.stream.Flush(); err != nil {
		return err
	}
	for ; w.unanswered > 0; w.unanswered-- {
		reply, err := w.stream.ReadSlice('\n')
		if err != nil {
			return err
		}
		if reply[0] != '+' {
			return fmt.Errorf("SET was refused: %q", reply)
		}
	}
	return nil
}
