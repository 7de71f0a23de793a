package initconfig

import (
	"regexp"
	"slices"
	"strings"
)

// This file judges operations and paths by the words in their names.

var (
	// readVerbs has only words that can hardly name a write, because a write that is taken for a read is unguarded.
	// So it leaves out "check", "verify" and plurals such as "searches".
	readVerbs  = strings.Fields("search query lookup find get list describe count preview validate calculate retrieve")
	writeVerbs = strings.Fields("create add send submit update set save delete remove start run execute import upload post put new make pay charge and or")
	// otherActions do not make a write of "getRefund". They do make one of "search_cancel", and are never the name of an item.
	otherActions = strings.Fields("cancel void release revoke reverse refund capture confirm approve reject close reopen merge publish archive restore " +
		"transfer move copy rename stop pause resume retry reset enable disable lock unlock invite join leave assign book reserve buy sell place " +
		"write edit modify insert append replace clear purge drop issue generate register trigger notify reply forward sync complete apply next")
	// readNouns end the name of a read in APIs such as Slack's: users.info, conversations.history.
	readNouns = strings.Fields("info history replies members")
)

func hasAny(all []string, choices ...[]string) bool {
	return slices.ContainsFunc(all, func(word string) bool {
		return slices.ContainsFunc(choices, func(list []string) bool { return slices.Contains(list, word) })
	})
}

// isReadOperation judges the name of a method or a tool, such as GetOrder, orders.list or eth_getBalance.
func isReadOperation(name string) bool {
	own := name[strings.LastIndexAny(name, "./:")+1:]
	if namespace, rest, _ := strings.Cut(own, "_"); rest != strings.ToLower(rest) && !hasAny(words(namespace), readVerbs, writeVerbs, otherActions) {
		own = rest
	}
	all := words(own)
	if len(all) > 1 && all[0] == "batch" {
		all = all[1:]
	}
	switch {
	case len(all) == 0, hasAny(all, writeVerbs, []string{"next"}):
		return false
	case all[0] == "query": // it may take SQL
		return own == "Query"
	case all[0] == "get", all[0] == "describe":
		return true
	case hasAny(all[1:], otherActions[:4]), slices.Contains(all, "sale"): // list_for_sale
		return false
	default:
		return hasAny(all[:1], readVerbs, []string{"read", "scan"}) || own == "ReceiveMessage" || len(all) == 1 && own != name && slices.Contains(readNouns, own)
	}
}

// isReadSegment judges the last segment of a POST's path. "list-items" and "search_alerts" may be collections, so they are not reads.
func isReadSegment(segment string) bool {
	own := segment[strings.LastIndex(segment, ":")+1:]
	switch all := words(own); {
	case strings.Contains(own, "."), len(all) > 1 && !strings.ContainsAny(own, "-_") && all[0] != "list" && all[0] != "preview":
		return isReadOperation(own)
	case len(all) == 1:
		return all[0] != "list" && slices.Contains(readVerbs, all[0]) || own == "_msearch" || own == "_mget"
	default:
		return len(all) > 1 && all[0] == "get" && isReadOperation(own)
	}
}

func isSignIn(name string) bool {
	return slices.Contains([]string{"login", "signin", "authenticate", "refreshtoken"}, normalizeName(name[strings.LastIndexAny(name, "./")+1:]))
}

var tokenPath = regexp.MustCompile(`(oauth.*|/auth|/openid-connect|/connect)/(access_)?token$|/(auth|token)/refresh$`)

func isTokenPath(path string) bool { return tokenPath.MatchString(path) }

// isPlural judges the last word of a name, so it is true of "line_items" and false of "status".
func isPlural(name string) bool {
	all := words(strings.TrimSuffix(name, ".json"))
	if len(all) == 0 {
		return false
	}
	last := all[len(all)-1]
	isSingular := func(ending string) bool { return strings.HasSuffix(last, ending) }
	return len(last) > 3 && strings.HasSuffix(last, "s") && !slices.ContainsFunc([]string{"ss", "us", "sis"}, isSingular)
}

// singular gives the words of a name, with the last one in the singular.
func singular(name string) []string {
	all := words(strings.TrimSuffix(name, ".json"))
	if !isPlural(name) {
		return all
	}
	last := &all[len(all)-1]
	for _, ending := range [][2]string{{"ies", "y"}, {"sses", "ss"}, {"ches", "ch"}, {"shes", "sh"}, {"xes", "x"}, {"uses", "us"}, {"s", ""}} {
		if stem, found := strings.CutSuffix(*last, ending[0]); found {
			*last = stem + ending[1]
			break
		}
	}
	return all
}
