package main

import (
	"errors"
	"math/rand/v2"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

const lookupConnections = 32

type percentiles struct {
	Samples int     `json:"samples"`
	P50Ms   float64 `json:"p50_ms"`
	P99Ms   float64 `json:"p99_ms"`
}

func summarize(samples []time.Duration) *percentiles {
	if len(samples) == 0 {
		return nil
	}
	slices.Sort(samples)
	at := func(percent int) float64 { return samples[len(samples)*percent/100].Seconds() * 1000 }
	return &percentiles{len(samples), at(50), at(99)}
}

type lookupReport struct {
	// Latency runs from when a lookup was due, so a stall counts against every lookup that it delays.
	Latency *percentiles `json:"latency"`
	// SentLate is the part of that spent before sending: waiting for a core or a free connection.
	SentLate *percentiles `json:"sent_late"`
}

type pendingLookup struct {
	*connection
	due time.Time
}

// lookups asks for random accounts on a fixed schedule, however slowly the answers come.
func lookups(o options) (any, error) {
	runtime.LockOSThread()
	// The default slack would make every request 50 microseconds late.
	if err := unix.Prctl(unix.PR_SET_TIMERSLACK, 1, 0, 0, 0); err != nil {
		return nil, err
	}
	idle := make([]*connection, lookupConnections)
	for i := range idle {
		var err error
		if idle[i], err = dial(o); err != nil {
			return nil, err
		}
	}

	total := int(float64(o.rate) * o.duration.Seconds())
	latencies, sentLate := make([]time.Duration, 0, total), make([]time.Duration, 0, total)
	var pending []pendingLookup
	var sockets []unix.PollFd
	due := time.Now()
	canSend := func() bool { return len(sentLate) < total && len(idle) > 0 }
	for len(latencies) < total {
		for canSend() && time.Until(due) <= 0 {
			next := idle[len(idle)-1]
			idle = idle[:len(idle)-1]
			sentLate = append(sentLate, time.Since(due))
			if err := next.ask(rand.Int64N(o.count)); err != nil {
				return nil, err
			}
			pending = append(pending, pendingLookup{next, due})
			sockets = append(sockets, unix.PollFd{Fd: int32(next.socket), Events: unix.POLLIN})
			due = due.Add(time.Second / time.Duration(o.rate))
		}

		wait := answerTimeout
		if canSend() {
			wait = max(0, time.Until(due))
		}
		timeout := unix.NsecToTimespec(wait.Nanoseconds())
		ready, err := unix.Ppoll(sockets, &timeout, nil)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case err != nil:
			return nil, err
		case ready == 0 && !canSend():
			return nil, errors.New("the server stopped answering")
		}

		for i := len(pending) - 1; i >= 0; i-- {
			if sockets[i].Revents == 0 {
				continue
			}
			if _, err := pending[i].receive(); err != nil {
				return nil, err
			}
			latencies = append(latencies, time.Since(pending[i].due))
			idle = append(idle, pending[i].connection)
			pending, sockets = slices.Delete(pending, i, i+1), slices.Delete(sockets, i, i+1)
		}
	}
	return lookupReport{summarize(latencies), summarize(sentLate)}, nil
}
