// Package secret keeps credentials out of the ledger: it hashes them under a key for comparison,
// and encrypts those that a later request needs.
package secret

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"hash"
	"sync"
)

// sealsPerKey keeps a key far from GCM's limit of 2^32 random nonces.
const sealsPerKey = 1 << 28

const (
	// TagSize is the length of the authentication tag that ends every sealed value.
	TagSize = 16
	// Overhead is what Seal adds: a salt, a nonce and the tag.
	Overhead = len(salt{}) + 12 + TagSize
)

// salt names an encryption key. It begins every sealed value.
type salt [16]byte

// Keyring holds the keys that derive from one secret. It is safe for concurrent use.
type Keyring struct {
	sealKey, check []byte
	hashers        sync.Pool

	mu      sync.Mutex
	current salt
	left    int
	ciphers map[salt]cipher.AEAD // about one for each start whose records are still read
}

func NewKeyring(secret string) (*Keyring, error) {
	if secret == "" {
		return nil, errors.New("the secret is empty")
	}
	keys, err := hkdf.Key(sha256.New, []byte(secret), nil, "idempotency-sidecar ledger", 96)
	if err != nil {
		return nil, err
	}
	k := &Keyring{sealKey: keys[32:64], check: keys[64:], ciphers: map[salt]cipher.AEAD{}}
	k.hashers.New = func() any { return hmac.New(sha256.New, keys[:32]) }
	return k, nil
}

// Check is a value to store, which shows whether a later secret is the same one.
func (k *Keyring) Check() []byte { return k.check }

// Hash is a keyed hash of a list of texts.
func (k *Keyring) Hash(texts ...string) [32]byte {
	buf := make([]byte, 0, 128)
	for _, t := range texts {
		buf = append(binary.AppendUvarint(buf, uint64(len(t))), t...)
	}
	mac := k.hashers.Get().(hash.Hash)
	defer k.hashers.Put(mac)
	mac.Reset()
	mac.Write(buf)
	return [32]byte(mac.Sum(buf[:0]))
}

// Seal encrypts plain for the record named owner.
func (k *Keyring) Seal(owner string, plain []byte) []byte {
	return k.AppendSealed(make([]byte, 0, len(plain)+Overhead), owner, plain)
}

// AppendSealed is Seal into a buffer.
func (k *Keyring) AppendSealed(to []byte, owner string, plain []byte) []byte {
	k.mu.Lock()
	k.left--
	if k.left < 0 {
		_, _ = rand.Read(k.current[:]) // it never fails
		k.left = sealsPerKey
	}
	name := k.current
	k.mu.Unlock()
	return k.cipher(name).Seal(append(to, name[:]...), nil, plain, []byte(owner))
}

// Open decrypts what Seal made for the same owner.
func (k *Keyring) Open(owner string, sealed []byte) ([]byte, error) {
	return k.AppendOpened(nil, owner, sealed)
}

// OpenInPlace is Open with no second buffer. It overwrites sealed.
func (k *Keyring) OpenInPlace(owner string, sealed []byte) ([]byte, error) {
	start := min(len(salt{}), len(sealed))
	return k.AppendOpened(sealed[start:start], owner, sealed)
}

// AppendOpened is Open into a buffer.
func (k *Keyring) AppendOpened(to []byte, owner string, sealed []byte) ([]byte, error) {
	if n := len(salt{}); len(sealed) >= n {
		if plain, err := k.cipher(salt(sealed)).Open(to, nil, sealed[n:], []byte(owner)); err == nil {
			return plain, nil
		}
	}
	return nil, errors.New("the encrypted value cannot be decrypted with this secret")
}

func (k *Keyring) cipher(name salt) cipher.AEAD {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.ciphers[name] == nil {
		mac := hmac.New(sha256.New, k.sealKey)
		mac.Write(append([]byte(nil), name[:]...))
		block, _ := aes.NewCipher(mac.Sum(nil))                  // fails only on a wrong key size
		k.ciphers[name], _ = cipher.NewGCMWithRandomNonce(block) // fails only on a cipher other than AES
	}
	return k.ciphers[name]
}
