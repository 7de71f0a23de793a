package likeness_test

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/route/fingerprint"
	"github.com/idempotency-sidecar/sidecar/internal/route/likeness"
	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

const (
	jsonType  = "application/json"
	formType  = "application/x-www-form-urlencoded"
	plainType = "text/plain"
)

var noon = time.Date(2026, 2, 11, 12, 0, 7, 0, time.UTC)

func subject(target, contentType, body string) fingerprint.Subject {
	req := &wire.Request{Method: "POST", Target: target, Header: wire.Header{{Name: "Content-Type", Value: contentType}}}
	decoded, _ := payload.Of(req.Header, []byte(body), 1<<30)
	path, _ := wire.CleanPath(req.Path())
	return fingerprint.Subject{Request: req, Path: path, Body: decoded}
}

func plainRules() *fingerprint.Rules { return &fingerprint.Rules{MaxDepth: 64} }

func profile(contentType, body string) *likeness.Profile {
	return likeness.Of(subject("/things", contentType, body), plainRules(), noon)
}

func randomUUID(random *rand.Rand) string {
	digits := fmt.Sprintf("%016x%016x", random.Uint64(), random.Uint64())
	return digits[:8] + "-" + digits[8:12] + "-4" + digits[13:16] + "-a" + digits[17:20] + "-" + digits[20:]
}

// labelledPair is a line of a file in testdata. A body that is a JSON string is sent as that text.
// $NOW, $EPOCH and $UUID are replaced at each send.
type labelledPair struct {
	Label, Path, Type string
	First, Second     json.RawMessage
}

func (p labelledPair) profile(body json.RawMessage, sentAt time.Time, random *rand.Rand) *likeness.Profile {
	text := string(body)
	_ = json.Unmarshal(body, &text)
	text = strings.NewReplacer("$NOW", sentAt.Format(time.RFC3339), "$EPOCH", fmt.Sprint(sentAt.Unix()), "$UUID", randomUUID(random)).Replace(text)
	contentType := cmp.Or(map[string]string{"": jsonType, "form": formType}[p.Type], p.Type)
	return likeness.Of(subject(p.Path, contentType, text), plainRules(), sentAt)
}

type figures struct{ retries, retriesDifferent, newCalls, newReworded, newSameValues int }

// The pairs are model-written and model-labelled. docs/reference/likeness.md reports these figures, and says how each file was used.
func TestLabelledPairs(t *testing.T) {
	for name, want := range map[string]figures{
		"tuning":  {retries: 96, retriesDifferent: 0, newCalls: 112, newReworded: 1, newSameValues: 0},
		"hard":    {retries: 50, retriesDifferent: 4, newCalls: 50, newReworded: 9, newSameValues: 1},
		"untuned": {retries: 25, retriesDifferent: 2, newCalls: 25, newReworded: 2, newSameValues: 0},
	} {
		t.Run(name, func(t *testing.T) {
			if got := measure(t, "testdata/"+name+".jsonl"); got != want {
				t.Errorf("got %+v, want %+v", got, want)
			}
		})
	}
}

// measure sends the second call of each pair 20 seconds after the first, and logs each pair that is misjudged.
func measure(t *testing.T, name string) (got figures) {
	file, err := os.Open(name)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = file.Close() }()
	random := rand.New(rand.NewPCG(1, 2))
	for lines := bufio.NewScanner(file); lines.Scan(); {
		var p labelledPair
		if err := json.Unmarshal(lines.Bytes(), &p); err != nil || p.Label != "retry" && p.Label != "new" {
			t.Fatalf("%s: %v", lines.Text(), err)
		}
		first, second := p.profile(p.First, noon, random), p.profile(p.Second, noon.Add(20*time.Second), random)
		degree := likeness.Compare(first, second)
		checkInvariants(t, first, second)
		if isRetry := p.Label == "retry"; isRetry == (degree == likeness.Different) {
			t.Logf("%v: %s", degree, lines.Text())
		}
		if p.Label == "retry" {
			got.retries++
		} else {
			got.newCalls++
		}
		switch {
		case p.Label == "retry" && degree == likeness.Different:
			got.retriesDifferent++
		case p.Label == "new" && degree == likeness.Reworded:
			got.newReworded++
		case p.Label == "new" && degree == likeness.SameValues:
			got.newSameValues++
		}
	}
	return got
}

type failer interface {
	Helper()
	Fatalf(string, ...any)
}

func checkInvariants(t failer, a, b *likeness.Profile) {
	t.Helper()
	degree := likeness.Compare(a, b)
	switch {
	case likeness.Compare(b, a) != degree:
		t.Fatalf("the comparison is %v one way and %v the other", degree, likeness.Compare(b, a))
	case degree != likeness.Different && a.Targets != b.Targets:
		t.Fatalf("the requests are %v, with different Targets", degree)
	case (degree == likeness.SameValues) != (a.Values == b.Values):
		t.Fatalf("the requests are %v, and equal Values is %v", degree, a.Values == b.Values)
	}
	for _, d := range likeness.Differences(a, b, nil) {
		if (d.Why == "") != (degree == likeness.Different) {
			t.Fatalf("the requests are %v, and %v has the reason %q", degree, d, d.Why)
		}
	}
}
