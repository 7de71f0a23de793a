package app

// fileLimit is the most handles that Windows gives a process.
func fileLimit() int { return 1 << 24 }
