package headers

import (
	"encoding/base64"
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file finds the stable part of a credential that is signed anew for each attempt. If no part of a value names its
// owner, the whole value is compared, so that two users are never confused.

// StablePart gives the part of a credential that stays the same on a retry.
func StablePart(credential string) string {
	if owner, ok := signatureOwner(credential); ok {
		return owner
	}
	token := credential[strings.LastIndexByte(credential, ' ')+1:]
	if claims, ok := stableClaims(token); ok {
		return strings.TrimSuffix(credential, token) + claims
	}
	return credential
}

// IsSigned reports whether a header is a signature that is valid only for the request that it came with.
func IsSigned(f wire.Field) bool {
	_, signed := signatureOwner(f.Value)
	return signed || wire.SameName(f.Name, "Signature-Input")
}

// stableHeader reports false for a message signature (RFC 9421) that names no key.
func stableHeader(f wire.Field) (stable string, identifies bool) {
	if f.Name == "signature" || f.Name == "signature-input" {
		return stableParameters(parametersOf(f.Value))
	}
	return StablePart(f.Value), true
}

// AWSKeyID gives the access key id in an AWS signature.
func AWSKeyID(credential string) (string, bool) {
	if rest, ok := strings.CutPrefix(credential, "AWS "); ok {
		id, _, ok := strings.Cut(rest, ":")
		return id, ok
	}
	if !strings.HasPrefix(credential, "AWS4-") {
		return "", false
	}
	_, scope, _ := strings.Cut(credential, "Credential=")
	id, _, ok := strings.Cut(scope, "/")
	return id, ok
}

// signatureOwner names the owner of a request signature.
func signatureOwner(credential string) (owner string, signed bool) {
	if id, ok := AWSKeyID(credential); ok {
		return "AWS " + id, true
	}
	scheme, rest, _ := strings.Cut(credential, " ")
	scheme = strings.ToLower(scheme)
	if scheme == "bearer" || scheme == "basic" {
		return "", false
	}
	if strings.Contains(strings.TrimRight(credential, "="), "=") {
		parameters := parametersOf(credential)
		if slices.ContainsFunc(parameters, isSignature) {
			return stableParameters(parameters)
		}
	}
	// Other schemes with a colon, such as "Key id:secret", may have the same first part for every user.
	fields := strings.Split(rest, ":")
	owners := 1 // the fields before the signature, which is the last one unless an earlier one looks like it
	for owners < len(fields)-1 && len(fields[owners]) < 20 && !strings.HasSuffix(fields[owners], "=") {
		owners++
	}
	signs := containsAny(scheme, "hmac", "sharedkey", "signature") || isAny(scheme, "oss", "obs", "acs", "goog1", "lmv1", "amx", "apiauth", "vws", "qiniu")
	return scheme + " " + strings.Join(fields[:owners], ":"), signs && len(fields) > 1 && fields[0] != ""
}

var parameter = regexp.MustCompile(`([\w-]+)=("[^"]*"|\([^)]*\)|[^\s,;&]*)`)

func parametersOf(credential string) (parameters []wire.Field) {
	for _, m := range parameter.FindAllStringSubmatch(credential, -1) {
		parameters = append(parameters, wire.Field{Name: strings.ToLower(m[1]), Value: strings.Trim(m[2], `"`)})
	}
	return parameters
}

func isSignature(p wire.Field) bool {
	return isAny(p.Name, "sig", "sign", "mac", "hmac", "response") || hasAnySuffix(p.Name, "signature", "digest")
}

// stableParameters leaves out what changes with each signature, and reports whether the rest names an owner.
func stableParameters(parameters []wire.Field) (stable string, namesOwner bool) {
	var kept []string
	for _, p := range parameters {
		changes := isSignature(p) || isAny(p.Name, "ts", "nc", "se", "uri", "created", "expires", "salt", "opaque") ||
			containsAny(p.Name, "nonce", "time", "date", "hash", "headers") || strings.HasPrefix(p.Value, "(") || strings.HasPrefix(p.Value, ":")
		if changes {
			continue
		}
		if p.Name == "credential" { // a date and a scope follow the key's id
			p.Value = scopeDate.ReplaceAllString(p.Value, "")
		}
		namesOwner = namesOwner || p.Value != "" && (hasAnySuffix(p.Name, "id", "key", "token", "user", "username", "credential") || isAny(p.Name, "skn", "q-ak", "access"))
		kept = append(kept, p.Name+"="+wire.Escape(p.Value))
	}
	slices.Sort(kept)
	return strings.Join(kept, ","), namesOwner
}

var scopeDate = regexp.MustCompile(`/\d{4}-?\d\d-?\d\d/.*`)

// stableClaims gives a JSON Web Token's header and claims without those that change at each signing.
func stableClaims(token string) (string, bool) {
	if !strings.HasPrefix(token, "eyJ") || strings.Count(token, ".") != 2 {
		return "", false
	}
	var parts [2]map[string]json.RawMessage
	for i, encoded := range strings.Split(token, ".")[:2] {
		decoded, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(encoded, "="))
		if err != nil || json.Unmarshal(decoded, &parts[i]) != nil {
			return "", false
		}
	}
	header, claims := parts[0], parts[1]
	if claims["sub"] == nil && claims["iss"] == nil {
		return "", false
	}
	changing := []string{"iat", "exp", "nbf"}
	if claims["sub"] != nil { // with no subject, the token's id may be all that tells one user from another
		changing = append(changing, "jti", "nonce", "uti", "aio", "rh") // the last three are Microsoft Entra's
	}
	for _, name := range changing {
		delete(header, name)
		delete(claims, name)
	}
	stable, err := json.Marshal(parts)
	return string(stable), err == nil
}

// sessionCookies gives the cookies that may identify a user, in the order of their names.
func sessionCookies(header string) string {
	var kept []string
	for pair := range strings.SplitSeq(header, ";") {
		name, value, _ := strings.Cut(strings.TrimSpace(pair), "=")
		if name+value != "" && !isNoiseCookie(strings.ToLower(name)) {
			if claims, ok := stableClaims(value); ok {
				value = claims
			}
			kept = append(kept, name+"="+value)
		}
	}
	slices.Sort(kept)
	return strings.Join(kept, "; ")
}

func isNoiseCookie(name string) bool {
	loadBalancer := isAny(name, "gclb", "gcilb", "serverid", "routeid", "route", "ingresscookie", "heroku-session-affinity", "_cfuvid", "cf_clearance",
		"ak_bmsc", "bm_sv", "bm_sz", "_abck", "datadome") ||
		hasAnyPrefix(name, "awsalb", "awselb", "arraffinity", "applicationgatewayaffinity", "aslbsa", "bigipserver", "ts01", "nsc_", "__cf",
			"incap_ses_", "visid_incap_", "nlbi_")
	analytics := isAny(name, "_ga", "_gid", "_gat", "_fbp", "_fbc", "_dd_s", "_clck", "_clsk", "_uetsid", "_uetvid", "hubspotutk") ||
		hasAnyPrefix(name, "_ga_", "_gat_", "_gcl_", "__utm", "__hs", "_hj", "_pk_", "ajs_", "amplitude_") || hasAnySuffix(name, "_mixpanel", "_posthog")
	return loadBalancer || analytics || containsAny(name, "csrf", "xsrf")
}
