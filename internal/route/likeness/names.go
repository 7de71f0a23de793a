package likeness

import "strings"

// This file classifies a field by its name alone.

type nameKind byte

const (
	unknownName   nameKind = iota
	idName                 // compared letter for letter
	entityName             // names a party or a thing, by an id or in words
	recipientName          // an entity that may be a phone number
	labelName              // a name in words, in which every word matters
	phoneName
	amountName
	countName // an amount whose default is 1
	currencyName
	settingName // an option that callers often leave out, whatever its shape
	stateName
	rehearsalName // a flag that keeps the call from having its effect
	proseName
	annotationName // prose that only explains the rest of the call
	codeName       // a program, in which every character matters
	passwordName
	scheduleName // a time that the caller chose
	sendTimeName
	wrapperName // says nothing, as "value" does, so the name around it counts
	keyName     // an idempotency key
	nonceName
	traceName
	requestIDName
	signatureName
	attemptName
)

// wholeNames are in lower case, without separators. They are tried before lastWords.
var wholeNames = table(map[nameKind]string{
	keyName: `idempotencykey idempotencytoken idempotencyid idempotentkey idempotencekey xidempotencykey clienttoken clientrequesttoken
		messagededuplicationid deduplicationid clientmsgid clientmutationid`,
	nonceName: `nonce noncestr cnonce oauthnonce signaturenonce requestnonce csrftoken csrfmiddlewaretoken authenticitytoken cachebuster`,
	traceName: `traceid spanid parentspanid traceparent tracestate sentrytrace baggage correlationid xcorrelationid awstraceheader xamzntraceid
		b3 xb3traceid xb3spanid xb3parentspanid ubertraceid xdatadogtraceid xdatadogparentid googclienttraceparent invocationid diagnosticid`,
	requestIDName: `requestid xrequestid reqid clientrequestid requestuuid toolcallid`,
	signatureName: `signature sig sign hmac paysign oauthsignature xamzsignature requestsignature bodysignature`,
	attemptName:   `attempt attemptnumber retrycount retryattempt`,
	sendTimeName: `timestamp ts sentat senttime sendtime requestedat requesttime createdat created generatedat issuedat submittedat updatedat
		clienttime oauthtimestamp xamzdate occurredat eventtime now`,
	rehearsalName:  `dryrun validateonly preview simulate test testmode sandbox draft isdraft checkonly`,
	settingName:    `timezone contenttype mimetype parsemode apiversion maxretries useragent`,
	labelName:      `firstname lastname fullname surname displayname givenname familyname`,
	idName:         `filename hostname`,
	entityName:     `username`,
	proseName:      `messagebody textbody htmlbody 内容 消息 正文 标题 本文 件名`,
	annotationName: `备注 原因 理由 说明 備考 摘要 事由`,
	amountName:     `金额 价格 金額 価格 数量`,
	recipientName:  `收件人 收款人 宛先`,
	wrapperName:    `value stringvalue s n data`,
})

//nolint:misspell // some names are not English
var lastWords = table(map[nameKind]string{
	idName: `id ids uuid guid sid arn key keys code sku skus slug ref reference number no version tag sha hash token path url uri branch
		iban zip pin isbn serial`,
	entityName: `user users customer account channel room project repo repository owner assignee assignees requester order invoice payee vendor
		email emails host service bucket table queue topic group contact employee member members database resource instance cluster`,
	recipientName: `to from cc bcc recipient recipients destination destinations`,
	labelName:     `name names item items product dish course company city address street line country label labels tags nom nombre nome`,
	phoneName:     `phone phones mobile tel telephone fax msisdn telefon telefono`,
	amountName: `amount price total subtotal cost fee salary balance sum budget tax tip discount rate percent cents weight hours
		valor montant betrag importe importo monto prix preis precio preco`,
	countName:    `quantity qty count copies menge cantidad`,
	currencyName: `currency moneda devise`,
	settingName:  `priority timeout ttl locale language lang format encoding charset color colour visibility`,
	stateName:    `state status`,
	proseName: `text body message msg content title subject summary html markdown caption prompt question answer detail details headline
		texto texte testo tekst nachricht mensaje mensagem betreff titel titre titulo`,
	annotationName: `reason note notes memo description desc justification comment comments remark remarks explanation rationale purpose
		motivo motif grund begruendung notiz bemerkung kommentar commentaire nota notas descripcion descricao libelle causale reden`,
	codeName:     `query sql statement command cmd script expression patch diff`,
	passwordName: `password passwd pwd passphrase secret`,
})

// scheduleWords mark a chosen time wherever they stand in a name.
var scheduleWords = set(`start starts begin begins end ends due schedule scheduled expires expiry expire expiration until deadline remind
	reminder run publish deliver delivery send post execute fire from to since before after effective valid when pickup departure arrival eta`)

func table[K comparable](lists map[K]string) map[string]K {
	kinds := map[string]K{}
	for kind, list := range lists {
		for word := range strings.FieldsSeq(list) {
			kinds[word] = kind
		}
	}
	return kinds
}

func set(list string) map[string]bool { return table(map[bool]string{true: list}) }

// foldedName is a name in lower case, without separators. It lives on the stack.
type foldedName struct {
	letters                                  [48]byte
	length, firstEnd, lastTwoWords, lastWord int
}

func (n *foldedName) fold(name string) {
	afterLower, separated := false, false
	for _, c := range []byte(name[max(0, len(name)-len(n.letters)):]) {
		if c < 0x80 && !isLetter(c) && !isDigit(c) {
			separated = true
			continue
		}
		if n.length > 0 && (separated || afterLower && isUpper(c)) {
			n.lastTwoWords, n.lastWord = n.lastWord, n.length
			if n.firstEnd == 0 {
				n.firstEnd = n.length
			}
		}
		afterLower, separated = !isUpper(c), false
		if isUpper(c) {
			c += 'a' - 'A'
		}
		n.letters[n.length] = c
		n.length++
	}
}

func kindOfName(name string) nameKind {
	var n foldedName
	n.fold(name)
	if kind, known := wholeNames[string(n.letters[:n.length])]; known {
		return kind
	}
	last := n.letters[n.lastWord:n.length]
	kind, first := lastWords[string(last)], n.letters[:n.firstEnd]
	if kind != unknownName && len(first) == 0 {
		return kind
	}
	switch ending := wholeNames[string(n.letters[n.lastTwoWords:n.length])]; {
	case ending == traceName || ending == keyName: // under a library's prefix
		return ending
	case string(last) == "number" && lastWords[string(first)] == phoneName:
		return phoneName
	case string(last) == "confirmation" && lastWords[string(first)] == passwordName:
		return passwordName
	case kind != unknownName:
		return kind
	case scheduleWords[string(first)] || scheduleWords[string(last)]:
		return scheduleName
	case string(last) == "ts" || string(last) == "timestamp":
		return sendTimeName
	}
	return unknownName
}

// cutLastName splits body.items[0].sku[0] into body.items[0] and sku.
func cutLastName(path string) (parent, name string) {
	dot := strings.LastIndexByte(path, '.')
	name, _, _ = strings.Cut(path[dot+1:], "[")
	return path[:max(dot, 0)], name
}

func isDigit(c byte) bool  { return '0' <= c && c <= '9' }
func isUpper(c byte) bool  { return 'A' <= c && c <= 'Z' }
func isLetter(c byte) bool { return 'a' <= c|0x20 && c|0x20 <= 'z' }

func isDigits(text string) bool {
	for i := range len(text) {
		if !isDigit(text[i]) {
			return false
		}
	}
	return text != ""
}
