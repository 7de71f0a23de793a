package admin

import "github.com/idempotency-sidecar/sidecar/internal/ledger"

// ReplicaCount is Count of the Total replicas that are running.
type ReplicaCount struct {
	Count int `json:"count"`
	Total int `json:"total"`
}

// observingReplicas returns nil if no replica is in observe mode.
func observingReplicas(v *ledger.View) (*ReplicaCount, error) {
	replicas, err := v.Announcements()
	observing := ReplicaCount{Total: len(replicas)}
	for _, r := range replicas {
		if r.Observing {
			observing.Count++
		}
	}
	if observing.Count == 0 {
		return nil, err
	}
	return &observing, err
}
