package run

import (
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/windows"
)

// addSystemRoots reads the store, since crypto/x509 can verify with the system's roots but not list them.
func (b *bundle) addSystemRoots() {
	store, err := windows.CertOpenSystemStore(0, windows.StringToUTF16Ptr("ROOT"))
	if err != nil {
		return
	}
	defer func() { _ = windows.CertCloseStore(store, 0) }()
	for c, err := windows.CertEnumCertificatesInStore(store, nil); err == nil && c != nil; c, err = windows.CertEnumCertificatesInStore(store, c) {
		b.addBlock("CERTIFICATE", unsafe.Slice(c.EncodedCert, c.Length))
	}
}

var forwardedSignals = []os.Signal{os.Interrupt, syscall.SIGTERM}

// terminalDelivered is always true, because a console signals every process that is attached to it.
func terminalDelivered(*os.Process, os.Signal) bool { return true }

// raise does nothing, because a Windows process ends only with a status.
func raise(syscall.Signal) {}
