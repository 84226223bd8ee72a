package main

import (
	"bytes"
	"fmt"
	"strconv"
)

// account is the row that every system in the serving benchmark stores and serves.
// Its balance follows from its id, so that any answer can be checked without a second store.
type account struct {
	id      int64
	version int64
}

func balanceOf(id int64) int64 {
	return (id*7919 + 13) % 1_000_003
}

func (a account) key() []byte {
	return append(a.openJSON(), '}')
}

func (a account) json() []byte {
	text := strconv.AppendInt(append(a.openJSON(), `,"balance":`...), balanceOf(a.id), 10)
	text = strconv.AppendInt(append(text, `,"version":`...), a.version, 10)
	return append(text, '}')
}

func (a account) openJSON() []byte {
	return strconv.AppendInt(append(make([]byte, 0, 80), `{"account_id":`...), a.id, 10)
}

// checkAnswer returns the version in an answer, or an error unless the answer is this account's row.
func checkAnswer(answer []byte, id int64) (version int64, err error) {
	version = numberAfter(answer, `"version":`)
	if version < 0 || numberAfter(answer, `"account_id":`) != id || numberAfter(answer, `"balance":`) != balanceOf(id) {
		return 0, fmt.Errorf("wrong answer for account %d: %q", id, answer)
	}
	return version, nil
}

// numberAfter returns the natural number that follows label, or -1.
func numberAfter(text []byte, label string) int64 {
	_, rest, _ := bytes.Cut(text, []byte(label))
	rest = bytes.TrimLeft(rest, " ")
	digits := len(rest) - len(bytes.TrimLeft(rest, "0123456789"))
	number, err := strconv.ParseInt(string(rest[:digits]), 10, 64)
	if err != nil {
		return -1
	}
	return number
}
