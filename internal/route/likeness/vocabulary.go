package likeness

import "strings"

// This file lists words by what they do in a sentence. All are in lower case and without accents.
// The languages are English, German, French, Spanish, Portuguese, Italian and Dutch, with some Chinese and Japanese.

var englishFillers = set(`a an the this that these those it its is are was were be been being am has have had having do does did will would shall should
	can could may might must get gets got getting i me my we us our you your he him his she her they them their there here of to in on at by for
	from with about as into onto over under up down out off and or but so if then than because since due per via when whenever while which who whom what
	also just now already still again very really quite all any some each s d ll re ve m t before after
	please kindly thanks thank hi hello hey dear regards best sincerely cheers fyi successfully currently unfortunately`)

var otherFillers = set(`der die das den dem des ein eine einen einem einer eines ist sind war waren wurde wurden wird werden worden hat haben habe ich wir sie er es ihr
	ihre ihren ihrer mein meine unser unsere und oder aber mit von vom zu zum zur im an auf aus bei fur nach um dass bitte danke hallo jetzt sich uns
	le la les l un une du de d est sont ete etre ont avons avez je nous vous il elle votre vos notre nos son sa ses ce cet cette et ou avec pour
	par dans sur au aux en que qu qui se merci bonjour veuillez bien
	el los las una del al es esta estan fue ha han sido su sus tu mi y con para por lo ya favor gracias hola
	o os um uma da das na foi seu sua e com em ao pelo pela obrigado ola ja
	lo gli uno di della dei che stato stata sono suo tuo vostro grazie ciao nel nella
	het een van zijn heeft uw je voor met op naar bij graag
	的 了 是 在 已 经 请 您 你 我 们 和 与 把 被 到 将 吧 呢 啊 吗 这 那 个 也 都 就 很 于`)

var alsoEnglish = set(`hat die den war son van met fur pour par con sin`)

func isFiller(text string) bool { return englishFillers[text] || otherFillers[text] }

var negations = set(`not no never without cannot cant dont unable none nothing nobody neither nor
	nicht kein keine keinen keiner nie niemals ohne pas jamais sans aucun aucune non nunca sin nao sem senza niet geen zonder nooit не нет без`)

var unspacedNegations = strings.Fields(`ません ない なかっ 不 没 无 未 别 勿 無 ไม่`)

var weekdays = table(map[int]string{
	1: "monday montag lundi lunes lunedi maandag", 2: "tuesday tue tues dienstag mardi martes martedi dinsdag terca",
	3: "wednesday wed mittwoch mercredi miercoles mercoledi woensdag", 4: "thursday thu thurs donnerstag jeudi jueves giovedi donderdag",
	5: "friday fri freitag vendredi viernes venerdi vrijdag", 6: "saturday samstag samedi sabado sabato zaterdag",
	7: "sunday sonntag dimanche domingo domenica zondag",
})

//nolint:misspell // most names are not English
var months = table(map[int]string{
	1: "january jan januar janvier enero janeiro gennaio januari", 2: "february feb februar fevrier febrero fevereiro febbraio februari",
	3: "march mar marz mars marzo marco maart", 4: "april apr avril abril aprile", 5: "may mai mayo maio maggio mei",
	6: "june jun juni juin junio junho giugno", 7: "july jul juli juillet julio julho luglio", 8: "august aug aout agosto augustus",
	9: "september sep sept septembre septiembre setembro settembre", 10: "october oct oktober octobre octubre outubro ottobre",
	11: "november nov novembre noviembre novembro", 12: "december dec dezember decembre diciembre dezembro dicembre",
})

var relativeDays = table(map[string]string{
	"today": "today tonight heute aujourd hoy hoje oggi vandaag", "tomorrow": "tomorrow morgen demain manana amanha domani",
	"yesterday": "yesterday gestern ayer ontem ieri gisteren",
})

var numerals = table(map[int]string{
	0: "zero", 1: "one first eins erste premier primero 一", 2: "two second twice zwei zweite deux deuxieme segundo dos dois duas twee 二 两",
	3: "three third drei dritte trois troisieme tres tercero tre drie 三", 4: "four fourth vier quatre cuatro quatro quattro 四",
	5: "five fifth funf cinq cinco cinque vijf 五", 6: "six sixth sechs seis zes 六", 7: "seven seventh sieben siete sete sette zeven 七",
	8: "eight eighth acht huit ocho oito 八", 9: "nine ninth neun nueve nove negen 九", 10: "ten tenth zehn dix diez dez dieci 十",
	11: "eleven", 12: "twelve dozen", 13: "thirteen", 14: "fourteen", 15: "fifteen", 16: "sixteen", 17: "seventeen", 18: "eighteen", 19: "nineteen",
	20: "twenty", 30: "thirty", 40: "forty", 50: "fifty", 60: "sixty", 70: "seventy", 80: "eighty", 90: "ninety",
	100: "hundred hundert cien 百", 1000: "thousand tausend mille mil 千", 1_000_000: "million",
})

// synonyms maps a stem to the stem of the first word of its group. The groups are common words of business
// messages, with the irregular forms that stem misses.
var synonyms = groups(`finish complete done, begin began begun start, send sent, ship dispatch, buy bought purchase, pay paid, fix repair resolve, restart reboot,
	issue problem, error fault, damage broken broke defective faulty, customer client, request ask, need require, want like wish,
	receive arrive came come, tell told inform notify, say said, speak spoke talk, call phone, help assist, check verify, change modify,
	delete remove, create make made, wrong incorrect, quick fast, big large, small little, soon shortly, parcel package,
	photo picture image, app application, meeting meet met, reply respond response answer, choose chose select, show display,
	find found, lose lost, take took taken, give gave given, write wrote written, leave left, keep kept, go went gone, run ran,
	street st, road rd, avenue ave, incorporated inc, limited ltd, information info, approximately around, email mail`)

func groups(list string) map[string]string {
	first := map[string]string{}
	for group := range strings.SplitSeq(list, ",") {
		words := strings.Fields(group)
		for _, w := range words {
			first[stem(w)] = stem(words[0])
		}
	}
	return first
}

// opposites maps the key of a word to the keys of its opposites. Each entry has two sides, with "/" between them.
var opposites = contrasts(`approve accept grant allow confirm / reject deny denied decline refuse revoke cancel, succeed success pass / fail failure,
	start resume / stop pause finish end, open reopen / close, enable / disable, add / remove, increase raise / decrease reduce lower,
	high / low, buy / sell sold, credit / debit, deposit / withdraw, early / late, more / less fewer, online / offline, true / false,
	fix / broken, upgrade / downgrade, import / export, include / exclude, login / logout, show / hide, win won / lose, public / private, next / last previous,
	arrive arrival / depart departure, morning / evening afternoon, staging / production, minimum / maximum,
	genehmigt / abgelehnt, geoffnet / geschlossen, accepte approuve / refuse rejete, ouvert / ferme, aprobado aprovado / rechazado rejeitado,
	开 / 关, 增 / 减, 买 / 卖, 成 / 败 敗, 入 / 出`)

func contrasts(list string) map[string][]string {
	others := map[string][]string{}
	for entry := range strings.SplitSeq(list, ",") {
		left, right, _ := strings.Cut(entry, "/")
		for a := range strings.FieldsSeq(left) {
			for b := range strings.FieldsSeq(right) {
				others[keyOf(a)] = append(others[keyOf(a)], keyOf(b))
				others[keyOf(b)] = append(others[keyOf(b)], keyOf(a))
			}
		}
	}
	return others
}

// oppositeFillers are function words that reverse a sentence when one replaces the other.
var oppositeFillers = set(`on/off up/down in/out before/after over/under to/from an/aus ein/aus and/or`)

// reversingPrefixes make a word its opposite.
var reversingPrefixes = strings.Fields(`un de dis in non des`)
