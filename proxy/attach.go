package proxy

import (
	"net"
	"net/http"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/transport/mcp"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// attachBridge takes the connection of a `sidecar mcp`.
func (x *exchange) attachBridge(name string) error {
	up, bridge, server := x.policy.Upstream(name), x.header.Get(mcp.HeaderBridge), x.header.Get(wire.HeaderServer)
	switch {
	case !strings.EqualFold(x.header.Get("Upgrade"), mcp.Protocol) || bridge == "" || server == "":
		return problem.New(problem.BadRequest, "Only `sidecar mcp` of this version attaches here.")
	case x.server.Tape != nil:
		return problem.New(problem.NotOnTape, "The sidecar is playing a tape, and tapes do not cover MCP.")
	case up == nil || up.Tools == nil || !up.Tools.Stdio:
		return problem.New(problem.NoUpstream, "The config has no upstream of that name with `protocol: mcp` and no url.")
	}
	x.ctx.SetStatusCode(http.StatusSwitchingProtocols)
	x.hijack([]byte("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: "+mcp.Protocol+"\r\n\r\n"), func(conn net.Conn) {
		x.conn.client.setState(connPinned)
		x.conn.client.writeTimeout.Store(int64(stallTimeout))
		x.server.Log.Info("a stdio server is attached", "upstream", name, "server", server)
		x.server.Tools.Bridges.Serve(name, bridge, server, conn)
		_ = x.conn.client.Close()
	})
	return nil
}
