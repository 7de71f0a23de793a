package mcp

import (
	"errors"
	"sync"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
)

const (
	listKept    = time.Minute
	failureKept = 2 * time.Second
	listTimeout = 10 * time.Second
	maxLists    = 1024
	maxPages    = 100
)

// list gives a server's tools by name.
func (s *session) list() (map[string]object, error) {
	tools, params := map[string]object{}, object{}
	for range maxPages {
		r, err := s.ask("tools/list", params.bytes(), nil)
		if err != nil {
			return nil, err
		} else if r.message == nil || !r.message.Succeeded() {
			return nil, errors.New("the server refused tools/list")
		}
		result := r.message.whole.child("result")
		page, _ := items(result.get("tools"), '[')
		for _, raw := range page {
			tool, _ := parseObject(raw)
			tools[textOf(tool.get("name"))] = tool
		}
		if textOf(result.get("nextCursor")) == "" {
			break
		}
		params = params.with("cursor", result.get("nextCursor"))
	}
	return tools, nil
}

// lists remembers which tools are marked read-only, by server and caller.
type lists struct {
	mu sync.Mutex
	of map[string]*readOnly
}

type readOnly struct {
	mu    sync.Mutex
	tools map[string]bool
	until time.Time
}

// IsReadOnly asks the server for its list, with the request's credentials, for which whose stands. A
// tool is not read-only if the list cannot be had.
func (c *Client) IsReadOnly(req upstream.Request, whose, tool string) bool {
	c.lists.mu.Lock()
	if c.lists.of == nil || len(c.lists.of) >= maxLists {
		c.lists.of = map[string]*readOnly{}
	}
	known := c.lists.of[whose]
	if known == nil {
		known = new(readOnly)
		c.lists.of[whose] = known
	}
	c.lists.mu.Unlock()

	known.mu.Lock()
	defer known.mu.Unlock()
	if time.Now().After(known.until) {
		req.Timeout = listTimeout
		known.tools = c.readOnlyTools(req)
		known.until = time.Now().Add(listKept)
		if known.tools == nil {
			known.until = time.Now().Add(failureKept)
		}
	}
	return known.tools[tool]
}

func (c *Client) readOnlyTools(req upstream.Request) map[string]bool {
	s, err := c.open(req)
	if err != nil || s.refusal != nil {
		return nil
	}
	defer s.close()
	tools, err := s.list()
	if err != nil {
		return nil
	}
	marked := map[string]bool{}
	for name, tool := range tools {
		marked[name] = tool.child("annotations").get("readOnlyHint").Kind() == 't'
	}
	return marked
}
