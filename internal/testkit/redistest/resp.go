package redistest

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"
)

// connection speaks enough of RESP2, Redis's protocol, to administer a server. A client library would
// become a requirement of every program that imports Sluice.
type connection struct {
	mu     sync.Mutex
	socket net.Conn
	reader *bufio.Reader
}

func dial(addr, password string) (*connection, error) {
	socket, err := new(net.Dialer).DialContext(context.Background(), "tcp", addr)
	if err != nil {
		return nil, err
	}
	c := &connection{socket: socket, reader: bufio.NewReader(socket)}
	if password != "" {
		if _, err := c.do("AUTH", password); err != nil {
			return nil, errors.Join(err, socket.Close())
		}
	}
	return c, nil
}

// do sends a command, and returns its reply: a string, an int64, nil, or a []any of those.
func (c *connection) do(command ...string) (any, error) {
	request := fmt.Appendf(nil, "*%d\r\n", len(command))
	for _, word := range command {
		request = fmt.Appendf(request, "$%d\r\n%s\r\n", len(word), word)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.socket.SetDeadline(time.Now().Add(waitLimit)); err != nil {
		return nil, err
	}
	if _, err := c.socket.Write(request); err != nil {
		return nil, err
	}
	return c.read()
}

func (c *connection) read() (any, error) {
	line, err := c.reader.ReadString('\n')
	if err != nil {
		return nil, err
	}
	kind, text := line[0], strings.TrimSuffix(line[1:], "\r\n")
	switch kind {
	case '+':
		return text, nil
	case '-':
		return nil, errors.New(text)
	case ':':
		return strconv.ParseInt(text, 10, 64)
	}

	length, err := strconv.Atoi(text)
	if err != nil || length < 0 {
		return nil, err
	}
	if kind == '$' {
		bulk := make([]byte, length+len("\r\n"))
		_, err = io.ReadFull(c.reader, bulk)
		return string(bulk[:length]), err
	}
	items := make([]any, length)
	for i := range items {
		if items[i], err = c.read(); err != nil {
			return nil, err
		}
	}
	return items, nil
}
