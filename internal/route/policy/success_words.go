package policy

import (
	"slices"
	"strings"
	"unicode"

	"github.com/idempotency-sidecar/sidecar/internal/route/scrub"
)

// This file has the words in which an undo's result says that it has worked. Any other word leaves that open.

var (
	// successWords say that a request has worked, or that a thing has come to its end.
	successWords = strings.Fields("ok success successful succeeded done complete completed finished")
	// reversalWords say that a thing is undone, whatever was asked.
	reversalWords = strings.Fields("canceled cancelled deleted removed destroyed refunded reversed reverted released voided void revoked restored undone rolledback") //nolint:misspell // APIs use both
	// statesByVerb are a success only if the undo's name has the verb. A refund that is "expired" or "rejected" has failed.
	statesByVerb = map[string]string{
		"abort": "aborted", "archive": "archived", "close": "closed", "deactivate": "deactivated", "disable": "disabled", "expire": "expired", "reject": "rejected",
		"reopen": "open", "stop": "stopped", "terminate": "terminated", "trash": "trashed", "unfreeze": "unfrozen", "unlock": "unlocked", "withdraw": "withdrawn",
	}
	undoNouns   = strings.Fields("cancel cancellation delete deletion remove removal refund reversal release void undo rollback")
	fillerWords = strings.Fields("the is was has been successfully fully")
	// statusNouns end the name of a status, and the prefix of an enum value such as RELEASE_STATUS_DONE.
	statusNouns = strings.Fields("status state outcome result decision")
	errorNouns  = strings.Fields("error err errcode errno failure decline")
	noErrors    = strings.Fields("no none unspecified ok success")
	countWords  = strings.Fields("is was count num n row rows rowcount affected")
)

// meaning is what a status says of an undo.
type meaning int

const (
	noKnownMeaning meaning = iota
	meansSuccess
	meansReversed
)

// maxStatusLength is in bytes. A longer text is no status and no id, and is not read.
const maxStatusLength = 1024

// meaningOf reads a status, an enum value or a short sentence. named are the words of the undo's own name, such as "cancel" and "order".
func meaningOf(text string, named []string) (m meaning) {
	if len(text) > maxStatusLength {
		return noKnownMeaning
	}
	words := wordsWithoutIDs(text)
	for i, word := range slices.Backward(words) {
		if !strings.Contains(text, " ") && (slices.Contains(statusNouns, word) || word == "code") {
			words = words[i+1:]
			break
		}
	}
	var isAboutTheUndo, isAlready bool
	for _, word := range strings.Fields(strings.Replace(strings.Join(words, " "), "rolled back", "rolledback", 1)) {
		switch {
		case asksForRefund(named) && slices.Contains(reversalWords, word) && word != "refunded" && word != "reversed": // the refund itself is cancelled
			return noKnownMeaning
		case slices.Contains(reversalWords, word), slices.ContainsFunc(named, func(verb string) bool { return statesByVerb[verb] == word }):
			m = meansReversed
		case slices.Contains(successWords, word):
			m = max(m, meansSuccess)
		case slices.Contains(undoNouns, word):
			isAboutTheUndo = true
		case word == "already":
			isAlready = true
		case !slices.Contains(fillerWords, word) && !slices.Contains(named, word) && !slices.Contains(named, word+"s"):
			return noKnownMeaning
		}
	}
	if isAboutTheUndo && m == meansReversed || isAlready && m == meansSuccess { // REFUND_CANCELLED, and ALREADY_COMPLETED
		return noKnownMeaning
	}
	return m
}

func asksForRefund(named []string) bool {
	return hasAny(named, []string{"refund", "refunds"}) && !hasAny(named, []string{"cancel", "delete", "void"})
}

func hasOnlyIDs(text string) bool {
	return len(text) <= maxStatusLength && len(wordsWithoutIDs(text)) == 0
}

// wordsWithoutIDs leaves out whatever has a digit, unless it begins as an error's code does.
func wordsWithoutIDs(text string) (words []string) {
	for token := range strings.FieldsSeq(text) {
		own := scrub.Words(token)
		if !strings.ContainsFunc(token, unicode.IsDigit) || hasAny(own, errorNouns) || isFailedStatus(token) {
			words = append(words, own...)
		}
	}
	return words
}

func hasAny(words, wanted []string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return slices.Contains(wanted, word) })
}

// fieldRole is what a field's name says of its value.
type fieldRole int

const (
	otherField fieldRole = iota
	// mainStatus is the status of a thing, or of its undo. sideStatus is one such as payment_status.
	mainStatus
	sideStatus
	// resultCode and errorField may be empty or zero.
	resultCode
	errorField
	// reversalFlag is a boolean or a count, such as `deleted` or `affected_rows`.
	reversalFlag
)

func roleOf(name string) fieldRole {
	words := scrub.Words(name)
	if len(words) == 0 {
		return otherField
	}
	last, qualifiers := words[len(words)-1], words[:len(words)-1]
	flags := slices.Concat(successWords, reversalWords, []string{"affected", "rowcount", "row"})
	isOther := func(word string) bool { return !slices.Contains(flags, word) && !slices.Contains(countWords, word) }
	switch {
	case hasAny(words, errorNouns):
		return errorField
	case slices.Contains(statusNouns, last) && (len(qualifiers) == 0 || hasAny(qualifiers, undoNouns)):
		return mainStatus
	case slices.Contains(statusNouns, last):
		return sideStatus
	case last == "code" && (len(qualifiers) == 0 || hasAny(qualifiers, statusNouns) || hasAny(qualifiers, []string{"response", "return", "exit"})):
		return resultCode
	case hasAny(words, flags) && !slices.ContainsFunc(words, isOther):
		return reversalFlag
	}
	return otherField
}
