package demo

import (
	"context"
	_ "embed" // for the config
	"fmt"
	"net/http"
)

//go:embed refunds.yaml
var refundsConfig string

const nightRefund, breakfastRefund = 200, 30

// refundGuest makes the tool calls of a model that misses a result and tries again in other words. Each response
// of the model is one attempt, as the Python package would name it.
func (a *agent) refundGuest(ctx context.Context) error {
	for i, refund := range []struct {
		amount int
		note   string
	}{
		{nightRefund, "Refund for the cancelled night"},
		{nightRefund, "Refunding the night that was cancelled"},
		{breakfastRefund, "Refund for the breakfast"},
	} {
		body := fmt.Sprintf(`{"charge":"ch_1","amount":%d,"note":%q}`, refund.amount, refund.note)
		if _, err := a.call(ctx, http.MethodPost, "/payments/refunds", body, "Sidecar-Attempt", fmt.Sprint("response-", i+1)); err != nil {
			return err
		}
	}
	return a.closeRun(ctx, "commit")
}

// bookTwiceInOtherWords gives the console a possible duplicate to show.
func bookTwiceInOtherWords(ctx context.Context, address string) error {
	a := &agent{address: address, run: "trip-lima"}
	for i, note := range []string{"Please arrange a late checkout for the guest", "The guest needs a late checkout, please arrange it"} {
		body := fmt.Sprintf(`{"guest":"Radia","nights":2,"note":%q}`, note)
		if _, err := a.call(ctx, http.MethodPost, "/hotel/bookings", body, "Sidecar-Step", "hotel", "Sidecar-Attempt", fmt.Sprint("response-", i+1)); err != nil {
			return err
		}
	}
	return nil
}
