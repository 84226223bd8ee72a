package main

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"time"

	"golang.org/x/sys/unix"
)

// answerTimeout is how long a lookup, or a write's way to the reader, may take before the run fails.
const answerTimeout = 30 * time.Second

// protocol is the least that a client must know to look an account up.
type protocol interface {
	appendRequest(buffer []byte, id int64) []byte
	isComplete(answer []byte) bool
}

type httpProtocol struct {
	beforeID, afterID string
}

func (p httpProtocol) appendRequest(buffer []byte, id int64) []byte {
	return fmt.Appendf(buffer, "%s%d%s", p.beforeID, id, p.afterID)
}

func (httpProtocol) isComplete(answer []byte) bool {
	head, body, found := bytes.Cut(answer, []byte("\r\n\r\n"))
	if !found {
		return false
	}
	if length := max(numberAfter(head, "content-length:"), numberAfter(head, "Content-Length:")); length >= 0 {
		return int64(len(body)) >= length
	}
	return bytes.HasSuffix(body, []byte("0\r\n\r\n"))
}

// connection carries one lookup at a time. It is a plain blocking socket because Go's poller
// sleeps in whole milliseconds, which is as long as the latency that we want to see.
type connection struct {
	protocol protocol
	socket   int
	buffer   []byte
	id       int64
}

func dial(o options) (*connection, error) {
	target, err := url.Parse(o.url)
	if err != nil {
		return nil, err
	}
	address, err := netip.ParseAddrPort(target.Host)
	if err != nil || !address.Addr().Is4() {
		return nil, fmt.Errorf("%q is not an IPv4 address with a port", target.Host)
	}
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
	if err != nil {
		return nil, err
	}
	timeout := unix.NsecToTimeval(answerTimeout.Nanoseconds())
	err = errors.Join(
		unix.Connect(socket, &unix.SockaddrInet4{Addr: address.Addr().As4(), Port: int(address.Port())}),
		unix.SetsockoptInt(socket, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1),
		unix.SetsockoptTimeval(socket, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &timeout),
	)
	return &connection{protocol: protocolOf(target, o.authorization), socket: socket, buffer: make([]byte, 0, 4096)}, err
}

func protocolOf(target *url.URL, authorization string) protocol {
	if target.Scheme == "redis" {
		return redisProtocol{}
	}
	headers := fmt.Sprintf("Host: %s\r\nAuthorization: %s\r\n", target.Host, authorization)
	return httpProtocol{"GET " + target.RequestURI(), " HTTP/1.1\r\n" + headers + "\r\n"}
}

func (c *connection) ask(id int64) error {
	c.id = id
	_, err := unix.Write(c.socket, c.protocol.appendRequest(c.buffer[:0], id))
	return err
}

// receive reads and checks the answer to the last request, and returns the row's version.
func (c *connection) receive() (version int64, err error) {
	answer := c.buffer[:0]
	for !c.protocol.isComplete(answer) {
		count, err := unix.Read(c.socket, answer[len(answer):cap(answer)])
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case err != nil:
			return 0, err
		case count == 0:
			return 0, fmt.Errorf("the answer ends early: %q", answer)
		}
		answer = answer[:len(answer)+count]
	}
	return checkAnswer(answer, c.id)
}
