package storetest

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
)

func scan(snapshot ledger.Snapshot, r ledger.Range, limit int) (keys []string, err error) {
	err = snapshot.Scan(r, func(key string, _ []byte) bool {
		keys = append(keys, key)
		return len(keys) < limit
	})
	return keys, err
}

func (s *subject) page(r ledger.Range, limit int) (keys []string) {
	s.t.Helper()
	s.ok(s.View(func(snapshot ledger.Snapshot) (err error) {
		keys, err = scan(snapshot, r, limit)
		return err
	}))
	return keys
}

func (s *subject) scans(r ledger.Range, want ...string) {
	s.t.Helper()
	if got := s.page(r, math.MaxInt); !slices.Equal(got, want) {
		s.t.Errorf("the scan %#v gave %q, want %q", r, got, want)
	}
}

func (s *subject) writeKeys(keys ...string) {
	s.t.Helper()
	var pairs []string
	for _, key := range keys {
		pairs = append(pairs, key, "of "+key)
	}
	s.write(pairs...)
}

// scansAsSorted holds every range of these prefixes and places to a sorted list of the store's keys.
func (s *subject) scansAsSorted(keys, prefixes, places []string) {
	s.t.Helper()
	keys = slices.Sorted(slices.Values(keys))
	for _, prefix := range prefixes {
		for _, after := range slices.Concat([]string{""}, keys, places) {
			within := func(key string) bool { return strings.HasPrefix(key, prefix) }
			if after != "" && !within(after) {
				continue
			}
			var up, down []string
			for _, key := range keys {
				if within(key) && key > after {
					up = append(up, key)
				}
				if within(key) && (after == "" || key < after) {
					down = slices.Insert(down, 0, key)
				}
			}
			s.scans(ledger.Range{Prefix: prefix, After: after}, up...)
			s.scans(ledger.Range{Prefix: prefix, After: after, Reverse: true}, down...)
		}
	}
}

func scansInOrder(s *subject) {
	keys := []string{"b/2", "a", "b/10", "b/", "b0", "b", "b/1", "c/1", "b.", "B/1", "b/1/x"}
	s.writeKeys(keys[:5]...)
	s.writeKeys(keys[5:]...)
	s.writeKeys("b/1", "b/15", "b/9")
	s.write("b/15", absent, "b/9", absent)
	for range 2 {
		s.scansAsSorted(keys, []string{"", "b", "b/", "b/1", "b/3", "z"}, []string{"b/0", "b/15", "b/9", "b/z"})
		s.reopen()
	}
	s.ok(s.View(func(snapshot ledger.Snapshot) error {
		return snapshot.Scan(ledger.Range{}, func(key string, value []byte) bool {
			if string(value) != "of "+key {
				s.t.Errorf("a scan gave %q for %q", value, key)
			}
			return s.sees(snapshot, key, "of "+key) == nil // the ledger follows an index while it scans it
		})
	}))
}

// Keys hold hashes, big-endian numbers and run ids, so they are not text, and no byte is a wildcard.
func scansBinaryKeys(s *subject) {
	keys := []string{
		"k/\x00", "k/\x00\x00", "k/\x00\xff", "k/\x01", "k/\x7f", "k/\x80", "k/\xc3\x28", "k/\xfe", "k/\xfe\xff\xff", "k/é", "k/e", "k/E",
		"k/%", "k/%a", "k/_", "k/_a", "k/\\", "k/'", "k/e ", "k0", "\xfe\xff", "\xfe\xff\x01",
	}
	s.writeKeys(keys...)
	for range 2 {
		for _, key := range keys {
			s.holds(key, "of "+key)
		}
		s.scansAsSorted(keys, []string{"k/", "k/%", "k/_", "k/\\", "k/\xc3", "k/\x00\x00", "\xfe\xff"}, []string{"k/\x00\x01", "k/\xfe\xff"})
		s.reopen()
	}
}

func scansInPages(s *subject) {
	var want []string
	for i := range 1500 {
		want = append(want, fmt.Sprintf("n/%04d", i))
	}
	for keys := range slices.Chunk(want, 250) {
		s.writeKeys(keys...)
	}
	for _, reverse := range []bool{false, true} {
		if reverse {
			slices.Reverse(want)
		}
		r := ledger.Range{Prefix: "n/", Reverse: reverse}
		s.scans(r, want...)
		for page := range slices.Chunk(want, 128) {
			if got := s.page(r, 128); !slices.Equal(got, page) {
				s.t.Fatalf("the scan %#v, stopped after 128 keys, gave %q, want %q", r, got, page)
			}
			r.After = page[len(page)-1]
		}
		s.scans(r)
	}
}
