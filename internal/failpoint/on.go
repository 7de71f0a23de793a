//go:build failpoints

package failpoint

import "sync/atomic"

var active atomic.Value

// On reports whether the named bug is switched on.
func On(name string) bool { return active.Load() == name }

// Set switches one bug on for the whole process, and any other off.
func Set(name string) { active.Store(name) }
