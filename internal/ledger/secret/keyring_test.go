package secret

import (
	"bytes"
	"testing"
)

func keyring(t *testing.T, secret string) *Keyring {
	t.Helper()
	k, err := NewKeyring(secret)
	if err != nil {
		t.Fatal(err)
	}
	return k
}

func TestASealedValueOpensOnlyWithItsSecretAndOwner(t *testing.T) {
	k, plain := keyring(t, "one"), []byte("Bearer sk_live")
	first := k.Seal("a", plain)
	k.left = 0 // the key is worn out
	second := k.Seal("a", plain)
	if salt(first) == salt(second) || bytes.Contains(first, plain) {
		t.Errorf("sealed as %x and %x", first, second)
	}
	for _, sealed := range [][]byte{first, second} {
		if got, err := keyring(t, "one").Open("a", sealed); err != nil || !bytes.Equal(got, plain) {
			t.Errorf("after a restart it opens as %q, %v", got, err)
		}
	}
	if _, err := keyring(t, "two").Open("a", first); err == nil {
		t.Error("it opens with another secret")
	}
	if _, err := k.Open("b", first); err == nil {
		t.Error("it opens for another owner")
	}
	for n := range first {
		if _, err := k.Open("a", first[:n]); err == nil {
			t.Errorf("it opens when cut to %d bytes", n)
		}
	}
}

func TestAHashDependsOnTheSecretAndOnWhereTextsEnd(t *testing.T) {
	k := keyring(t, "one")
	sum := k.Hash("ab", "c")
	if sum == k.Hash("a", "bc") || sum == keyring(t, "two").Hash("ab", "c") {
		t.Error("different inputs have one hash")
	}
	if sum != k.Hash("ab", "c") || sum != keyring(t, "one").Hash("ab", "c") {
		t.Error("one input has different hashes")
	}
}
