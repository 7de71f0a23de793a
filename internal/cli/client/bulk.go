package client

import (
	"context"

	"github.com/idempotency-sidecar/sidecar/internal/ops/admin"
)

// SelectRuns makes a dry run of a retry or an abort, as verb says, and follows its cursor to the end.
func (c Client) SelectRuns(ctx context.Context, verb string, request admin.BulkRequest) (admin.BulkReport, error) {
	for all := (admin.BulkReport{DryRun: true, Runs: []admin.BulkRun{}}); ; {
		page, err := Post[admin.BulkReport](ctx, c, Path("runs", verb)+"?dry_run=true", request)
		all.Runs = append(all.Runs, page.Runs...)
		if err != nil || page.Next == nil {
			return all, err
		}
		request.Cursor = *page.Next
	}
}
