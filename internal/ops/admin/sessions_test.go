package admin

import (
	"testing"
	"time"
)

func TestTicketsAreBoundedAndPushNoSessionOut(t *testing.T) {
	var list passList
	now := time.Now()
	list.add(pass{Hash: "session", Expires: now.Add(sessionTTL)})
	for i := range 2 * maxPasses {
		list.add(pass{Expires: now.Add(ticketTTL + time.Duration(i))})
	}
	if len(list.Passes) != maxPasses || list.index("session") < 0 {
		t.Errorf("there are %d passes, and the session is at %d", len(list.Passes), list.index("session"))
	}
}

func TestAPassLastsForJustItsLife(t *testing.T) {
	now := time.Now()
	list := passList{Passes: []pass{{Hash: "ticket", Expires: now.Add(ticketTTL)}, {Hash: "session", Expires: now.Add(sessionTTL)}}}
	for left, after := range []time.Duration{ticketTTL - 1, ticketTTL, sessionTTL} {
		if list.dropExpired(now.Add(after)); len(list.Passes) != 2-left {
			t.Errorf("after %s there are %+v", after, list.Passes)
		}
	}
}
