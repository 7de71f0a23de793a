//go:build !failpoints

// Package failpoint names deliberate bugs in the product, which show that the simulator can fail.
// Only a build with the tag `failpoints` can switch one on. In any other, the compiler removes them.
package failpoint

// On reports whether the named bug is switched on.
func On(string) bool { return false }
