package bench

import "testing"

func TestTheCounterCatchesDuplicateAndLostEffects(t *testing.T) {
	for name, c := range map[string]struct {
		effects         int
		answered, sound bool
	}{
		"once":                  {1, true, true},
		"cut off before":        {0, false, true},
		"cut off after":         {1, false, true},
		"duplicate":             {2, true, false},
		"duplicate, unanswered": {2, false, false},
		"lost":                  {0, true, false},
	} {
		var counts effectCounter
		good, key := counts.issue(), counts.issue()
		counts.recordEffect(good)
		counts.recordAnswer(good)
		for range c.effects {
			counts.recordEffect(key)
		}
		if c.answered {
			counts.recordAnswer(key)
		}
		if _, err := counts.verify(); (err == nil) != c.sound {
			t.Errorf("%s: got the error %v", name, err)
		}
	}
}
