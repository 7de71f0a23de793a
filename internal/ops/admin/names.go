package admin

import (
	"net/http"
	"strings"
)

// This file gives people the names and the links that the config has for what the ledger stores by id.

// Route is a route of the config.
type Route struct {
	ID       string `json:"id"`
	Name     string `json:"name"`
	Upstream string `json:"upstream"`
}

// RouteList has the config's routes in its order, and the names of its upstreams.
type RouteList struct {
	Routes    []Route  `json:"routes"`
	Upstreams []string `json:"upstreams"`
}

func (a *api) listRoutes(*http.Request) (int, any, error) {
	list, current := RouteList{Routes: []Route{}, Upstreams: []string{}}, a.Engine.Policy()
	for _, route := range current.Routes {
		list.Routes = append(list.Routes, Route{route.ID, route.Name, route.Upstream.Name})
	}
	for _, upstream := range current.Upstreams() {
		list.Upstreams = append(list.Upstreams, upstream.Name)
	}
	return http.StatusOK, list, nil
}

// routeName returns the id of a route that the config no longer has.
func (a *api) routeName(id string) string {
	if route := a.Engine.Policy().Route(id); route != nil {
		return route.Name
	}
	return id
}

// traceURL returns "" if there is no trace, or no `admin.trace_url`.
func (a *api) traceURL(traceID string) string {
	if traceID == "" {
		return ""
	}
	return strings.ReplaceAll(a.TraceURL, "{trace_id}", traceID)
}

func (a *api) addTraceURLs(runs []Run) {
	for i := range runs {
		runs[i].TraceURL = a.traceURL(runs[i].TraceID)
	}
}
