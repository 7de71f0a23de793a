package headers

import (
	"slices"
	"strings"
)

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
