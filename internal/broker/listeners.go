package broker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const (
	// A connection waits this long for a session, which covers a restart's wait
	// for its old lease. Then it is closed, so that the client goes elsewhere.
	sessionWait = 5 * time.Second
	acceptPause = 100 * time.Millisecond
)

// listenForClients binds each --listen address, and works out the address that its clients are told.
func (b *Broker) listenForClients() error {
	for i, flag := range b.config.Listen {
		_, address := splitProtocol(flag)
		ln, err := listen("--listen", address)
		if err != nil {
			return err
		}
		b.listeners = append(b.listeners, ln)
		given := ""
		if len(b.config.Advertise) > 0 {
			_, given = splitProtocol(b.config.Advertise[i])
		}
		given, ports, err := splitPortRange(given)
		if err != nil {
			return err
		}
		b.config.Gateway.AdvertisedPorts = append(b.config.Gateway.AdvertisedPorts, ports)
		if address, err = advertised("--advertise", given, address, ln); err != nil {
			return err
		}
		b.addresses = append(b.addresses, address)
	}
	return nil
}

func listen(flag, address string) (net.Listener, error) {
	ln, err := net.Listen("tcp", address)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("the address %s is in use: stop what listens there, or give %s another port",
			address, flag)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot listen on %q: give %s as HOST:PORT, with an address of this machine (%w)",
			address, flag, err)
	}
	return ln, nil
}

// splitPortRange takes HOST:FIRST-LAST apart into the first address and the number of ports. Any other
// address counts as one port, and is left for advertised to judge.
func splitPortRange(given string) (address string, ports int, err error) {
	host, portsText, _ := net.SplitHostPort(given)
	firstText, lastText, isRange := strings.Cut(portsText, "-")
	if !isRange {
		return given, 1, nil
	}
	first, firstErr := strconv.ParseUint(firstText, 10, 16)
	last, lastErr := strconv.ParseUint(lastText, 10, 16)
	if firstErr != nil || lastErr != nil || last < first {
		return "", 0, fmt.Errorf("--advertise %q has no range of ports: write it as HOST:FIRST-LAST, "+
			"such as localhost:29092-29107", given)
	}
	return net.JoinHostPort(host, firstText), int(last-first) + 1, nil
}

// advertised returns the address at which clients are told to find ln.
func advertised(flag, given, listenFlag string, ln net.Listener) (string, error) {
	if given == "" {
		bound := ln.Addr().(*net.TCPAddr)
		host, _, err := net.SplitHostPort(listenFlag)
		if bound.IP.IsUnspecified() {
			host, err = os.Hostname()
		}
		return net.JoinHostPort(host, strconv.Itoa(bound.Port)), err
	}
	host, portText, err := net.SplitHostPort(given)
	if port, portErr := strconv.ParseUint(portText, 10, 16); err != nil || portErr != nil || port == 0 {
		return "", fmt.Errorf("%s %q is not an address: write it as HOST:PORT, such as kafka.example.com:9092",
			flag, given)
	}
	if host == "" || net.ParseIP(host).IsUnspecified() {
		return "", fmt.Errorf("%s %q is a wildcard, which nobody can connect to: give the DNS name of this broker, "+
			"or of the load balancer in front of it", flag, given)
	}
	return given, nil
}

// accept serves the connections of ln that the limiter admits, until ln closes.
func (b *Broker) accept(ln net.Listener, limiter *connectionLimiter, serve func(context.Context, net.Conn)) {
	for {
		socket, err := ln.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			b.config.Logger.Warn("cannot accept a connection", "error", err)
			time.Sleep(acceptPause)
			continue
		}
		started := b.connections.Go(func(ctx context.Context) {
			defer func() { _ = socket.Close() }()
			limiter.admit(ctx, socket, func(socket net.Conn) { serve(ctx, socket) })
		})
		if !started {
			_ = socket.Close()
		}
	}
}

// awaitSession returns the session that is serving, or nil if none begins in time.
func (b *Broker) awaitSession(ctx context.Context) *session {
	ctx, cancel := context.WithTimeout(ctx, sessionWait)
	defer cancel()
	for {
		began := b.sessionBegan.Next()
		if s := b.session.Load(); s != nil {
			return s
		}
		select {
		case <-began:
		case <-ctx.Done():
			return nil
		}
	}
}
