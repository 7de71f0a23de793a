package config

import (
	"regexp"
	"slices"
)

// maxMembers bounds each list of `access`.
const maxMembers = 1000

// Access lists who may use the sidecar. Two entries may share a name, so that a token can be replaced with no gap.
type Access struct {
	Agents    []*Agent    `json:"agents"`
	Operators []*Operator `json:"operators"`
}

// Agent may call the proxy.
type Agent struct {
	Pos   Pos  `json:"-"`
	Name  Text `json:"name"`
	Token Text `json:"token"`
}

// Operator may call the admin API.
type Operator struct {
	Pos   Pos  `json:"-"`
	Name  Text `json:"name"`
	Token Text `json:"token"`
	Role  Text `json:"role"`
}

// An agent's name is part of its runs' ids. An operator's may be a mail address.
var memberName = regexp.MustCompile(`^[\pL\pN][\pL\pN._@+-]{0,63}$`)

func (d *decoder) checkAccess(a Access, n *Node) {
	if max(len(a.Agents), len(a.Operators)) > maxMembers {
		d.fail(n.Pos, "access can list at most %d agents and %[1]d operators", maxMembers)
		return
	}
	for _, agent := range a.Agents {
		d.checkMember(agent.Pos, agent.Name, agent.Token)
	}
	roles := map[string]string{"admin": "admin"} // the admin token has that name
	for _, operator := range a.Operators {
		d.checkMember(operator.Pos, operator.Name, operator.Token)
		d.oneOf("role", operator.Role, "viewer", "approver", "admin")
		switch earlier, isKnown := roles[operator.Name.Value]; {
		case operator.Role.IsZero():
			d.fail(operator.Pos, "an operator needs a role: viewer, approver or admin")
		case isKnown && earlier != operator.Role.Value:
			d.fail(operator.Role.Pos, "operator %q already has the role %s; give each role a name of its own", operator.Name.Value, earlier)
		case slices.Contains([]string{"agent", "sidecar"}, operator.Name.Value):
			d.fail(operator.Name.Pos, "histories use the name %q for others; choose another", operator.Name.Value)
		}
		roles[operator.Name.Value] = operator.Role.Value
	}
}

func (d *decoder) checkMember(pos Pos, name, token Text) {
	if name.IsZero() || token.IsZero() {
		d.fail(pos, "an entry of access needs a name and a token, as in {name: support, token: \"${env.SUPPORT_TOKEN}\"}")
	} else if !memberName.MatchString(name.Value) {
		d.fail(name.Pos, "%q: a name has at most 64 letters, digits and the signs . _ @ + -, and begins with a letter or a digit", name.Value)
	}
}

var variableInToken = regexp.MustCompile(`\benv\s*(?:\.\s*\??|\[\s*\??["'])(\w+)`)

// Variables names the environment variables that tokens are read from.
func (a Access) Variables() (names []string) {
	var tokens []Text
	for _, agent := range a.Agents {
		tokens = append(tokens, agent.Token)
	}
	for _, operator := range a.Operators {
		tokens = append(tokens, operator.Token)
	}
	for _, token := range tokens {
		for _, use := range variableInToken.FindAllStringSubmatch(token.Value, -1) {
			names = append(names, use[1])
		}
	}
	return names
}
