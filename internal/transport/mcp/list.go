package mcp

import (
	"errors"
	"sync"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
)

const (
	listTTL     = time.Minute
	failureTTL  = 2 * time.Second
	listTimeout = 10 * time.Second
	maxLists    = 1024
	maxPages    = 100
)

// list gives a server's tools by name.
func (s *session) list() (map[string]object, error) {
	tools, params := map[string]object{}, object{}
	for range maxPages {
		r, err := s.call("tools/list", params.bytes(), nil)
		if err != nil {
			return nil, err
		} else if r.message == nil || !r.message.Succeeded() {
			return nil, errors.New("the server refused tools/list")
		}
		result := r.message.root.child("result")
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

// readOnlyCache remembers which tools are marked read-only, by server and caller.
type readOnlyCache struct {
	mu      sync.Mutex
	entries map[string]*readOnlyEntry
}

type readOnlyEntry struct {
	mu    sync.Mutex
	tools map[string]bool
	until time.Time
}

// IsReadOnly checks the server's list of tools, which it fetches with the request's credentials and caches under
// cacheKey. No tool is read-only if the list cannot be fetched.
func (c *Client) IsReadOnly(req upstream.Request, cacheKey, tool string) bool {
	c.readOnly.mu.Lock()
	if c.readOnly.entries == nil || len(c.readOnly.entries) >= maxLists {
		c.readOnly.entries = map[string]*readOnlyEntry{}
	}
	known := c.readOnly.entries[cacheKey]
	if known == nil {
		known = new(readOnlyEntry)
		c.readOnly.entries[cacheKey] = known
	}
	c.readOnly.mu.Unlock()

	known.mu.Lock()
	defer known.mu.Unlock()
	if time.Now().After(known.until) {
		known.tools = c.readOnlyTools(req)
		known.until = time.Now().Add(listTTL)
		if known.tools == nil {
			known.until = time.Now().Add(failureTTL)
		}
	}
	return known.tools[tool]
}

// tools is nil if the server's list cannot be fetched.
func (c *Client) tools(req upstream.Request) map[string]object {
	req.Timeout = listTimeout
	s, err := c.open(req)
	if err != nil || s.refusal != nil {
		return nil
	}
	defer s.close()
	tools, _ := s.list()
	return tools
}

func (c *Client) readOnlyTools(req upstream.Request) map[string]bool {
	tools := c.tools(req)
	if tools == nil {
		return nil
	}
	marked := map[string]bool{}
	for name, tool := range tools {
		marked[name] = tool.child("annotations").get("readOnlyHint").Kind() == 't'
	}
	return marked
}
