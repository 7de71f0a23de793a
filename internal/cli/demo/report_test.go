package demo

import (
	"strings"
	"testing"
)

func TestWrongCountsWithTheSidecarFailTheDemo(t *testing.T) {
	s := scenarios()[0]
	for wantText, with := range map[string]counts{
		"WRONG: extra booking":            {frozen: budget, bookings: 2, mails: 1},
		"WRONG: the trip is not complete": {frozen: budget, bookings: 1},
	} {
		var out strings.Builder
		err := report(&out, []result{{scenario: s, without: s.want, with: with}})
		if err == nil || !strings.Contains(out.String(), wantText) {
			t.Errorf("%+v gave the error %v and\n%s\nwant an error and %q", with, err, &out, wantText)
		}
	}
}
