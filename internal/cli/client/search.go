package client

import (
	"context"
	"net/url"
	"slices"
	"strconv"

	"github.com/idempotency-sidecar/sidecar/internal/ops/admin"
)

// Found is the result of a search, with the closest matches first. Next is set if it stopped at its limit of whole values.
type Found struct {
	admin.EffectPage
	// MorePartial is true if partial matches were left out.
	MorePartial bool `json:"more_partial,omitempty"`
}

// Search follows a search's pages until it has limit whole values, or has read every effect. Partial matches only fill the
// room that is left, so they never crowd a whole value out. After each page, report gets its whole values and the progress so far.
func (c Client) Search(ctx context.Context, query url.Values, limit int, report func(whole []admin.Effect, total admin.Progress, isLast bool)) (Found, error) {
	found, byKind := Found{EffectPage: admin.EffectPage{Effects: []admin.Effect{}, Searched: new(admin.Progress)}}, map[admin.MatchKind][]admin.Effect{}
	for isLast := false; !isLast; {
		// Ask only for the kinds that could still be listed. One more than the limit shows that some were left out.
		closer := 0
		for _, kind := range []admin.MatchKind{admin.MatchWhole, admin.MatchWord, admin.MatchPart} {
			query.Set("match", string(kind))
			closer += len(byKind[kind])
			if closer > limit {
				break
			}
		}
		query.Set("limit", strconv.Itoa(min(limit-len(byKind[admin.MatchWhole]), admin.MaxLimit)))
		page, err := Get[admin.EffectPage](ctx, c, Path("effects")+"?"+query.Encode())
		if err != nil {
			return found, err
		}
		known := len(byKind[admin.MatchWhole])
		for _, e := range page.Effects {
			if e.Match != nil {
				byKind[e.Match.Kind] = append(byKind[e.Match.Kind], e)
			}
		}
		if s := page.Searched; s != nil {
			*found.Searched = admin.Progress{Effects: found.Searched.Effects + s.Effects, Unread: found.Searched.Unread + s.Unread, Reached: s.Reached}
		}
		found.Next, isLast = page.Next, page.Next == nil || len(byKind[admin.MatchWhole]) >= limit
		report(byKind[admin.MatchWhole][known:], *found.Searched, isLast)
		if !isLast {
			query.Set("cursor", *page.Next)
		}
	}
	all := slices.Concat(byKind[admin.MatchWhole], byKind[admin.MatchWord], byKind[admin.MatchPart])
	found.Effects, found.MorePartial = append(found.Effects, all[:min(len(all), limit)]...), len(all) > limit
	return found, nil
}
