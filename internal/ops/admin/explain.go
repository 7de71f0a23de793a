package admin

import (
	"net/http"

	"github.com/idempotency-sidecar/sidecar/internal/ops/explain"
)

func (a *api) explain(r *http.Request) (int, any, error) {
	var request explain.Request
	err := readBody(r, &request)
	engine := a.engine
	if err == nil && a.Policy().Observe {
		engine, err = engine.Observer()
	}
	if err != nil {
		return 0, nil, err
	}
	report, err := explain.Of(engine, request, a.Servers)
	return http.StatusOK, report, err
}
