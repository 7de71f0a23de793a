package wire

import (
	"net/http"
	"strings"
)

// A call of an MCP tool is a request with MethodTool, whose path ends in the tool's name and whose body is its arguments.
const (
	MethodTool = "TOOL"
	// StatusInputRequired answers one if the tool has not run, and wants more input first.
	StatusInputRequired = http.StatusPreconditionRequired
	// NotFromTool is the content type of an answer to one that is only HTTP's, such as a 401 or a gateway's error.
	NotFromTool = "text/plain"
	// StdioHost stands in for the host that a stdio server does not have. Nothing dials it.
	StdioHost = "stdio.invalid"
)

// ToolServer says where an upstream's tools are called.
type ToolServer struct {
	// Name is the upstream's.
	Name string
	// Stdio is true if it is reached through `sidecar mcp`. Otherwise Path is its endpoint's.
	Stdio bool
	Path  string
}

// ToolOf is the name of the tool that a request calls.
func ToolOf(r *Request) string {
	path := r.Path()
	return Unescape(path[strings.LastIndexByte(path, '/')+1:])
}

// EndpointOf is the path at which it calls that tool. A server may tell its tenants apart by it.
func EndpointOf(r *Request) string {
	path := r.Path()
	return path[:max(strings.LastIndexByte(path, '/'), 0)]
}

// ToolTarget is the reverse of those two.
func ToolTarget(endpoint, tool, query string) string {
	if endpoint == "/" {
		endpoint = ""
	}
	return WithQuery(endpoint+"/"+Escape(tool), query)
}

// WithQuery makes a request's target.
func WithQuery(path, query string) string {
	if query != "" {
		return path + "?" + query
	}
	return path
}
