package policy

import (
	"crypto/sha256"
	"strings"

	"github.com/idempotency-sidecar/sidecar/config"
)

// Role is what an operator may do. Each role may do all that a lower one may.
type Role int

const (
	Viewer Role = iota + 1
	Approver
	Admin
)

var roleNames = map[Role]string{Viewer: "viewer", Approver: "approver", Admin: "admin"}

func (r Role) String() string { return roleNames[r] }

// TokenDigest stands for a token. A search by digest takes no longer for a token that is nearly right.
type TokenDigest [sha256.Size]byte

func DigestOf(token string) TokenDigest { return sha256.Sum256([]byte(token)) }

// Operator is whoever has a token for the admin API.
type Operator struct {
	Name string
	Role Role
}

// Access is the config's `access`, by the digests of its tokens.
type Access struct {
	// Agents has each agent's name.
	Agents    map[TokenDigest]string
	Operators map[TokenDigest]Operator
}

// DefaultAgent is the name of SIDECAR_PROXY_TOKEN, once the config has agents.
const DefaultAgent = "default"

const minTokenLength = 16

func (c *compiler) access(p *Policy, cfg config.Access) Access {
	access := Access{Agents: map[TokenDigest]string{}, Operators: map[TokenDigest]Operator{}}
	owners := map[TokenDigest]string{}
	digestOf := func(owner string, t config.Text) TokenDigest {
		text, ok := c.constant(p, t)
		text = strings.TrimSpace(text)
		digest := DigestOf(text)
		if ok && (len(text) < minTokenLength || strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' || r == ':' })) {
			c.fail(t.Pos, "the token of %s must have at least %d ASCII characters, with no space and no colon; use 32 random letters and digits", owner, minTokenLength)
		} else if other := owners[digest]; ok && other != "" && other != owner {
			c.fail(t.Pos, "%s has the same token as %s; give each its own", owner, other)
		}
		owners[digest] = owner
		return digest
	}
	for _, agent := range cfg.Agents {
		access.Agents[digestOf("agent "+agent.Name.Value, agent.Token)] = agent.Name.Value
	}
	for _, operator := range cfg.Operators {
		for role, name := range roleNames {
			if name == operator.Role.Value {
				access.Operators[digestOf("operator "+operator.Name.Value, operator.Token)] = Operator{operator.Name.Value, role}
			}
		}
	}
	return access
}
