package initconfig

import (
	"maps"
	"slices"
	"strconv"
)

// lookupOf proposes a read of the item that a POST makes, or nil. A lookup has no response to take an id from, so the
// caller must have named the item.
func (index itemIndex) lookupOf(r *route) *proposal {
	if r.Method != "POST" || r.disabledReason != "" || r.path.approximate {
		return nil
	}
	if read := index.byMatch["GET"+r.path.shape()]; read != nil && r.createsAtOwnPath() {
		return lookupBy(read, r, r.atOwnPath("GET"))
	} else if !r.addsToCollection() {
		return nil
	}
	for _, c := range index.reads.of(r) {
		request := c.address(r, func(i int) string {
			if n := len(r.path.segments); i == c.item-1 && n > 1 && r.path.segments[n-2].param != "" { // POST /orgs/{org}/repos names the owner
				return field("request.params", r.path.segments[n-2].param)
			} else if i < c.item {
				return ""
			}
			return c.findName(r)
		})
		if request != "" && isSameResource(c.ResponseBody, r.ResponseBody) {
			return lookupBy(c.route, r, request)
		}
	}
	return nil
}

// lookupBy gives nil unless the read's response can stand in for that of r.
func lookupBy(read, r *route, request string) *proposal {
	if slices.ContainsFunc(read.Parameters, isMissingFrom(r)) {
		return nil
	}
	l := &proposal{
		request: request, settings: []string{"found: lookup.status == 200", "absent: lookup.status == 404"},
		warning: "this lookup also finds an item that was there before, and takes a 404 for proof that the call did nothing",
	}
	if !isSameResource(read.ResponseBody, r.ResponseBody) {
		fields := r.ResponseBody.Fields()
		names := slices.Sorted(maps.Keys(fields))
		i := slices.IndexFunc(names, func(name string) bool { return isSameResource(read.ResponseBody, fields[name]) })
		if i < 0 {
			return nil
		}
		l.settings = append(l.settings, "result: "+scalar("{"+quoted(names[i])+": lookup.body}"))
	}
	if len(r.Successes) > 0 {
		if status, err := strconv.Atoi(r.Successes[0]); err == nil && status > 200 && status < 204 {
			l.settings = append(l.settings, "status: "+strconv.Itoa(status))
		}
	}
	return l
}
