//go:build integration

// Package command is the command line, input and output that the client programs in Go share.
package command

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"iter"
	"os"
	"strconv"
	"strings"
	"time"
)

// Command is a parsed command line.
type Command struct {
	Brokers         []string
	Topic           string
	Group           string
	Codec           string
	TransactionalID string
	Headers         []Header
	Time            time.Time // Zero means the start of the topic.
	ReadCommitted   bool
	Settings
}

// Header is a record header.
type Header struct {
	Key   string
	Value []byte
}

// Run runs the command that the program's arguments name, and returns the exit status.
func Run(commands map[string]func(*Command) error) int {
	if err := run(commands, os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

func run(commands map[string]func(*Command) error, args []string) error {
	if len(args) == 0 || commands[args[0]] == nil {
		return fmt.Errorf("no known command in %q", args)
	}
	var c Command
	for _, arg := range args[1:] {
		name, value, _ := strings.Cut(arg, "=")
		if err := c.set(name, value); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return commands[args[0]](&c)
}

func (c *Command) set(name, value string) error {
	switch name {
	case "brokers":
		c.Brokers = strings.Split(value, ",")
	case "topic":
		c.Topic = value
	case "group":
		c.Group = value
	case "codec":
		c.Codec = value
	case "id":
		c.TransactionalID = value
	case "isolation":
		c.ReadCommitted = value == "read_committed"
	case "headers":
		for header := range strings.SplitSeq(value, ",") {
			key, text, _ := strings.Cut(header, "=")
			c.Headers = append(c.Headers, Header{key, []byte(text)})
		}
	case "time":
		millis, err := strconv.ParseInt(value, 10, 64)
		c.Time = time.UnixMilli(millis)
		return err
	default:
		return c.Settings.set(strings.TrimPrefix(name, "X."), value)
	}
	return nil
}

// Input yields each line of standard input, split at its first tab.
func Input() iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		input := bufio.NewReader(os.Stdin)
		for {
			line, err := input.ReadBytes('\n')
			if err != nil {
				return
			}
			key, value, _ := bytes.Cut(line[:len(line)-1], []byte("\t"))
			if !yield(key, value) {
				return
			}
		}
	}
}

// UntilEndOfInput returns a context that ends when standard input does.
func UntilEndOfInput() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		defer cancel()
		_, _ = io.Copy(io.Discard, os.Stdin)
	}()
	return ctx
}

// Print writes one record to standard output.
func Print(partition int32, offset int64, timestamp time.Time, key, value []byte, headers []Header) {
	pairs := make([]string, len(headers))
	for i, header := range headers {
		pairs[i] = header.Key + "=" + string(header.Value)
	}
	fmt.Printf("%d\t%d\t%d\t%s\t%s\t%s\n",
		partition, offset, timestamp.UnixMilli(), orNull(key), orNull(value), strings.Join(pairs, ","))
}

func orNull(field []byte) string {
	if field == nil {
		return "NULL"
	}
	return string(field)
}

// Transaction is what the transact command needs of a client.
type Transaction struct {
	Begin, Commit, Abort func() error
	Send                 func(key, value []byte) error
	IsFenced             func(error) bool
}

// Serve takes one step for each line of input, and answers it.
func (t Transaction) Serve() error {
	steps := map[string]func() error{"begin": t.Begin, "commit": t.Commit, "abort": t.Abort}
	for key, value := range Input() {
		var err error
		if step := steps[string(key)]; step != nil && value == nil {
			err = step()
		} else {
			err = t.Send(key, value)
		}
		switch {
		case err == nil:
			fmt.Println("ok")
		case t.IsFenced(err):
			fmt.Println("fenced")
		default:
			return err
		}
	}
	return nil
}
