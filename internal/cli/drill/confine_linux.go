package drill

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Landlock lets a thread with no privileges limit the TCP ports that it and its children may connect to.
const (
	firstNetworkVersion = 4 // Linux 6.7
	ruleNetPort         = 2
)

// netPortRule is the kernel's landlock_net_port_attr.
type netPortRule struct{ access, port uint64 }

func canConfine() bool {
	version, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	return errno == 0 && version >= firstNetworkVersion
}

// confineThread cannot be undone, so its thread must be locked and never used again.
func confineThread(ports []uint16) error {
	if !canConfine() {
		return nil
	}
	if err := restrictTo(ports); err != nil {
		return fmt.Errorf("its own connections cannot be blocked: %w", err)
	}
	return nil
}

func restrictTo(ports []uint16) error {
	handled := unix.LandlockRulesetAttr{Handled_access_net: unix.LANDLOCK_ACCESS_NET_CONNECT_TCP}
	ruleset, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&handled)), unsafe.Sizeof(handled), 0)
	if errno != 0 {
		return errno
	}
	defer func() { _ = unix.Close(int(ruleset)) }()
	for _, port := range ports {
		rule := netPortRule{unix.LANDLOCK_ACCESS_NET_CONNECT_TCP, uint64(port)}
		if _, _, errno := unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, ruleset, ruleNetPort, uintptr(unsafe.Pointer(&rule)), 0, 0, 0); errno != 0 {
			return errno
		}
	}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, ruleset, 0, 0); errno != 0 {
		return errno
	}
	return nil
}
