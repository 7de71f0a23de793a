package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// This file tests the profiles against the vendors' limits on size and time.

func commentOfLength(t *testing.T, length int) vendorCall {
	c := callOf(t, "github.comment")
	c.body = `{"body":"` + strings.Repeat("é", length) + `"}`
	return c
}

func TestGitHubMarkIsLeftOutOfATextAtTheLimit(t *testing.T) {
	t.Parallel()
	const limit, markLength = 65536, 44
	v := startVendor(t, "github")
	for length, marked := range map[int]bool{limit: false, limit - markLength + 1: false, limit - markLength: true} {
		c := commentOfLength(t, length)
		a := v.open(func(seen []testbed.Seen) vendorReply {
			var comment struct{ Body string }
			if json.Unmarshal([]byte(seen[0].Body), &comment) != nil || utf8.RuneCountInString(comment.Body) > limit {
				return says(422, `{"message":"Body is too long (maximum is 65536 characters)"}`)
			}
			return c.made
		})
		a.post(c).Is(t, 201, "executed")
		if got := strings.Contains(a.requests("")[0].Body, "<!-- effect"); got != marked {
			t.Errorf("a text of %d characters is marked: %v", length, got)
		}
	}
}

func TestGitHubCommentWithoutItsMarkIsNeverTakenForAbsent(t *testing.T) {
	t.Parallel()
	c := commentOfLength(t, 65536)
	a := startHastyVendor(t, "github").open(func(seen []testbed.Seen) vendorReply {
		if len(seen) == 1 {
			return says(502, `{}`)
		}
		return says(200, `[{"id":31,"created_at":"a","updated_at":"a",`+seen[0].Body[1:]+`]`)
	})
	a.post(c).Is(t, 502, "unknown")
	a.post(c).IsProblem(t, 409, "outcome-unknown")
	a.sent(t, c, 1)
}

func TestSlackAbortListsAMessageThatMayHaveBeenSplit(t *testing.T) {
	t.Parallel()
	v := startVendor(t, "slack")
	for length, deleted := range map[int]int{4000: 1, 4001: 0} {
		text := strings.Repeat("a", length)
		for _, c := range []vendorCall{
			{path: "/chat.postMessage", body: `{"channel":"C1","text":"` + text + `"}`},
			{path: "/chat.postMessage", body: "channel=general&text=" + text},
			{path: "/chat.postMessage?channel=C1&text=" + text},
		} {
			a := v.open(inTurn(says(200, `{"ok":true,"channel":"C1","ts":"5.1"}`)))
			a.post(c).Is(t, 200, "executed")
			run := a.Abort(a.token)
			if got := len(a.requests("POST /chat.delete")); got != deleted || run.State != "undone" || len(run.NotUndone) != 1-deleted {
				t.Errorf("with %d characters Slack got %d deletes, and the run is %+v", length, got, run)
			}
		}
	}
}

func TestSQSRetryIsSentOnlyIfTheQueueDeduplicatesIt(t *testing.T) {
	t.Parallel()
	v := startVendor(t, "aws")
	const fifo, batch = `{"QueueUrl":"http://127.0.0.1/1/q.fifo",`, "Action=SendMessageBatch&QueueUrl=q.fifo&E.1.MessageBody=a&E.1.MessageDeduplicationId=a&E.2.MessageBody=b"
	for body, resent := range map[string]bool{
		fifo + `"MessageDeduplicationId":"a"}`:                                              true,
		fifo + `"Entries":[{"MessageDeduplicationId":"a"},{"MessageDeduplicationId":"b"}]}`: true,
		fifo + `"Entries":[{"MessageDeduplicationId":"a"},{"MessageBody":"b"}]}`:            false,
		fifo + `"MessageBody":"a"}`:                                                         false,
		`{"QueueUrl":"http://127.0.0.1/1/q","MessageDeduplicationId":"a"}`:                  false,
		"Action=SendMessage&QueueUrl=q.fifo&MessageDeduplicationId=a":                       true,
		"Action=SendMessage&QueueUrl=q.fifo&MessageBody=a":                                  false,
		batch + "&E.2.MessageDeduplicationId=b":                                             true,
		batch:                                                                               false,
	} {
		c := callOf(t, "aws.sqs")
		if strings.HasPrefix(body, "Action") {
			c = callOf(t, "aws.form")
		}
		c.body = body
		a := v.open(inTurn(says(500, `{}`), c.made))
		a.post(c).Is(t, 500, "unknown")
		if !resent {
			a.post(c).IsProblem(t, 409, "outcome-unknown")
			a.sent(t, c, 1)
			continue
		}
		a.post(c).Is(t, 200, "executed")
		a.post(c).Is(t, 200, "replayed")
		sent := a.requests("")
		if len(sent) != 2 || sent[1].Body != body || sent[1].Header.Get("Authorization") == sent[0].Header.Get("Authorization") {
			t.Errorf("SQS got %+v, want the same body again with the retry's signature", sent)
		}
	}
}

func TestSQSRetryIsHeldIfTheQueueMightDeliverItAgain(t *testing.T) {
	t.Parallel()
	for settings, secondID := range map[string]string{
		"defaults: {timeout: 6m}": "a", // the send could end after the five minutes
		"routes: [{name: aws.sqs, fingerprint: {ignore: [body.MessageDeduplicationId]}}]": "b",
	} {
		c := callOf(t, "aws.sqs")
		a := startVendorWith(t, "aws", "upstreams: {aws: {profile: aws}}\n"+settings).open(inTurn(says(http.StatusInternalServerError, `{}`), c.made))
		const message = `{"QueueUrl":"q.fifo","MessageDeduplicationId":%q}`
		c.body = fmt.Sprintf(message, "a")
		a.post(c).Is(t, 500, "unknown")
		c.body = fmt.Sprintf(message, secondID)
		a.post(c).IsProblem(t, 409, "outcome-unknown")
		a.sent(t, c, 1)
	}
}
