package drill

import (
	"bytes"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// shortestRenamed keeps a common word or a small number from being replaced wherever it stands.
const shortestRenamed = 12

// renaming has the values that are new in each run, such as an effect's key or a client's random id, with the recorded
// values that they stand for. An upstream repeats such a value in its responses, and a lookup searches for it.
type renaming []renamedValue

type renamedValue struct{ recorded, now string }

// add replaces what an earlier send had for the recorded value.
func (r *renaming) add(recorded, now string) {
	if min(len(recorded), len(now)) < shortestRenamed || recorded == now || strings.ContainsAny(recorded+now, "\"\\ ") {
		return
	}
	*r = slices.Insert(*r, 0, renamedValue{recorded, now})
}

func (r renaming) asRecorded(req *wire.Request) *wire.Request {
	renamed := *req
	for _, v := range r {
		renamed.Target = strings.ReplaceAll(renamed.Target, v.now, v.recorded)
		renamed.Body = bytes.ReplaceAll(renamed.Body, []byte(v.now), []byte(v.recorded))
	}
	return &renamed
}

func (r renaming) asNow(response *wire.Response) *wire.Response {
	renamed := wire.Response{Status: response.Status, Header: slices.Clone(response.Header), Body: response.Body}
	for _, v := range r {
		renamed.Body = bytes.ReplaceAll(renamed.Body, []byte(v.recorded), []byte(v.now))
		for i, f := range renamed.Header {
			renamed.Header[i].Value = strings.ReplaceAll(f.Value, v.recorded, v.now)
		}
	}
	return &renamed
}
