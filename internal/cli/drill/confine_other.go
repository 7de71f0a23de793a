//go:build !linux

package drill

func canConfine() bool { return false }

func confineThread([]uint16) error { return nil }
