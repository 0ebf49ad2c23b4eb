package conn

import (
	"bufio"
	"context"
	"io"
	"net"
	"time"
)

const ping, hello = "*1\r\n$4\r\nPING\r\n", "*2\r\n$5\r\nHELLO\r\n$1\r\n3\r\n"

const errHandshake ReplyError = "the server answers PING, but not the client's handshake (HELLO): " +
	"it may be a proxy that does not support this client, such as twemproxy"

// ExplainHandshake is for a client that could not connect, with err. If the server answers a plain PING
// but not HELLO, waiting will not help, and it returns an error that says so. Otherwise it returns err.
func ExplainHandshake(ctx context.Context, err error, dial func(context.Context) (net.Conn, error)) error {
	if isReply(err) {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()

	// The second PING tells such a server from one that went down after the first.
	for _, command := range []string{ping, hello, ping, hello} {
		if answers(ctx, dial, command) != (command == ping) {
			return err
		}
	}
	return errHandshake
}

func answers(ctx context.Context, dial func(context.Context) (net.Conn, error), command string) bool {
	socket, err := dial(ctx)
	if err != nil {
		return false
	}
	defer socket.Close()
	_ = socket.SetDeadline(time.Now().Add(dialTimeout / 4))
	_, _ = io.WriteString(socket, command) // If either fails, so does the read.
	_, err = bufio.NewReader(socket).ReadString('\n')
	return err == nil
}
