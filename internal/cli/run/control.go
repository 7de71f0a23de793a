package run

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/cli/client"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file has the requests to the control API that only `sidecar run` makes.

const requestTimeout = 30 * time.Second

// launchTally is what the sidecar knows of one launch.
type launchTally struct {
	client.Tally
	// OwnRuns are the runs that the program named itself, and was still working in. TooManyRuns is true if some are left out.
	OwnRuns     []string `json:"own_runs"`
	TooManyRuns bool     `json:"too_many_runs"`
}

// runPath also escapes dots, so that an id such as ".." stays one path segment.
func runPath(id, rest string) string {
	return "runs/" + strings.ReplaceAll(wire.Escape(id), ".", "%2E") + "/" + rest
}

// ask returns a refusal as a *problem.Problem. answer may be nil.
func (s *session) ask(ctx context.Context, method, path string, body []byte, answer any) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	resp, err := s.sidecar.Do(ctx, method, "/_sidecar/"+path, body)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode >= http.StatusMultipleChoices {
		var refusal problem.Problem
		if json.NewDecoder(resp.Body).Decode(&refusal) != nil || refusal.Code == "" {
			return fmt.Errorf("the server at %s answered %d, and is not a sidecar", s.sidecar.Address, resp.StatusCode)
		}
		return &refusal
	}
	if answer == nil {
		return nil
	}
	return json.NewDecoder(resp.Body).Decode(answer)
}
