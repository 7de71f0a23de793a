package wire

import (
	"net/http"
	"strings"
)

// Request is a whole request. Target is the path and query that its upstream sees, as written.
type Request struct {
	Method string
	Target string
	Header Header
	Body   []byte
}

// Path is the part of the target before the query, as written.
func (r *Request) Path() string {
	path, _, _ := strings.Cut(r.Target, "?")
	return path
}

// Query is the part of the target after the question mark, as written.
func (r *Request) Query() string {
	_, query, _ := strings.Cut(r.Target, "?")
	return query
}

// Response is a whole answer.
type Response struct {
	Status int
	Header Header
	Body   []byte
}

// IsRead reports whether HTTP defines method as changing nothing.
func IsRead(method string) bool {
	return NameIn(method, []string{http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace})
}

// IsRepeatable reports whether method is a write that HTTP makes safe to repeat.
func IsRepeatable(method string) bool {
	return SameName(method, http.MethodPut) || SameName(method, http.MethodDelete)
}

// IsSuccess reports whether status is 2xx.
func IsSuccess(status int) bool { return status >= 200 && status < 300 }

// HasNoBody reports whether an answer has no body, whatever its header says.
func HasNoBody(method string, status int) bool {
	return method == http.MethodHead || status == http.StatusNoContent || status == http.StatusNotModified
}
