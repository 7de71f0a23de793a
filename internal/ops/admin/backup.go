package admin

import (
	"errors"
	"net/http"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/sched"
)

func (a *api) backup(*http.Request) (int, any, error) {
	return http.StatusOK, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/octet-stream")
		if err := a.Backup(backupWriter{w, a.Tasks}); err != nil {
			a.Log.Error("a backup failed; correct the cause, and take the backup again", "error", err)
			panic(http.ErrAbortHandler)
		}
		a.Log.Info("backup")
	}), nil
}

// backupWriter fails when the client stalls or the sidecar stops, because a backup holds a snapshot open.
type backupWriter struct {
	http.ResponseWriter
	tasks *sched.Group
}

func (d backupWriter) Write(p []byte) (int, error) {
	if d.tasks.Stopping() {
		return 0, errors.New("the sidecar is stopping")
	}
	_ = http.NewResponseController(d.ResponseWriter).SetWriteDeadline(time.Now().Add(30 * time.Second))
	return d.ResponseWriter.Write(p)
}
