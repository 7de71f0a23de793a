package likeness_test

import (
	"runtime"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/route/fingerprint"
	"github.com/idempotency-sidecar/sidecar/internal/route/likeness"
)

// order is the 250-byte body that the benchmarks of the whole sidecar send.
const order = `{"order":1000000000,"batch":"b1","customer":{"id":"cus_4821","email":"guest@example.com"},"currency":"EUR","amount":8500,` +
	`"items":[{"sku":"room-double","quantity":3},{"sku":"breakfast","quantity":6},{"sku":"breakfast","quantity":6}],"note":"........"}`

func BenchmarkOf(b *testing.B) {
	for name, build := range map[string]func() string{
		"order": func() string { return order },
		"mail":  func() string { return mimeMail(1, "Attached.", strings.Repeat("x", 22<<20)) },
	} {
		b.Run(name, func(b *testing.B) {
			body := build()
			s, rules := subject("/orders", jsonType, body), plainRules()
			b.SetBytes(int64(len(body)))
			b.ReportAllocs()
			for b.Loop() {
				likeness.Of(s, rules, noon)
			}
		})
	}
}

// BenchmarkOfALargeBody reports how many times its size a body of 30 MiB allocates, in each format.
func BenchmarkOfALargeBody(b *testing.B) {
	file := strings.Repeat("0123456789abcdef", 30<<20/16)
	for name, wrap := range largeEnvelopes() {
		b.Run(name, func(b *testing.B) {
			contentType, body := wrap(1, "Attached.", file)
			s, rules := subject("/things", contentType, body), plainRules()
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			for b.Loop() {
				likeness.Of(s, rules, noon)
			}
			runtime.ReadMemStats(&after)
			b.ReportMetric(float64(after.TotalAlloc-before.TotalAlloc)/float64(b.N*len(body)), "bodies/op")
		})
	}
}

// BenchmarkFingerprint is the yardstick for BenchmarkOf, since every call pays for it already.
func BenchmarkFingerprint(b *testing.B) {
	s, rules := subject("/orders", jsonType, order), plainRules()
	for b.Loop() {
		if _, err := fingerprint.Of(s.Request, s.Path, s.Body, rules); err != nil {
			b.Fatal(err)
		}
	}
}

func BenchmarkCompare(b *testing.B) {
	message := func(text string, times int) string {
		return `{"channel":"ops","text":"` + strings.Repeat(text, times) + `"}`
	}
	const first, second = "The nightly backup of the ledger completed. ", "Nightly ledger backup is now complete. "
	list := func(item string) string { return `{"rows":[` + strings.Repeat(`{"id":7},`, 10_000) + item + `]}` }
	for name, bodies := range map[string][2]string{
		"sentence":     {message(first, 1), message(second, 1)},
		"longest text": {message(first, 190), message(second, 190)},
		"most fields":  {list(`{"on":true}`), list(`{"on":false}`)},
	} {
		b.Run(name, func(b *testing.B) {
			x, y := profile(jsonType, bodies[0]), profile(jsonType, bodies[1])
			b.ReportAllocs()
			for b.Loop() {
				likeness.Compare(x, y)
			}
		})
	}
}
