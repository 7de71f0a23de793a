package ledger

import (
	"encoding/base32"
	"encoding/binary"
	"strconv"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/sched"
)

// The key space. The keys under k/, o/, s/, t/ and q/ are indexes, which change in the same write as
// their record.
const (
	effectPrefix       = "e/" // + id: an Effect
	blobPrefix         = "b/" // + id + kind + piece: part of an encrypted request or answer
	hashPrefix         = "k/" // + hash: the id of the effect that holds this key, alias or values, wrote this part or had this lock last, or was denied
	listPrefix         = "o/" // + hash: the ids of the effects that a retry could mean, by their identity or their group, or that count towards a limit
	effectStatePrefix  = "s/" // + state + id: the effects that are not final
	tombstonePrefix    = "d/" // + id: what is left of a deletion
	runPrefix          = "r/" // + run: a Run
	runNotesPrefix     = "u/" // + run: its RunNotes
	entryPrefix        = "m/" // + run + sequence number: an Entry of the run
	runStatePrefix     = "t/" // + state + opening time + run
	queuePrefix        = "q/" // + queue + time + id
	routeVersionPrefix = "p/" // + id: a RouteVersion
	noticePrefix       = "n/" // + id: a Notice
	memoPrefix         = "j/" // + name: a memo
	observedPrefix     = "w/" // + any of these keys: the ledger of `mode: observe`

	leasePrefix    = "_/replica/" // + owner: a lease
	revisionPrefix = "_/routes/"  // + copy: the revision of the route versions that are in use
	secretKey      = "_/secret"   // shows which secret the ledger was written with
	uptimeKey      = "_/uptime"
	pausesKey      = "_/pauses"
	tokensKey      = "_/tokens"
	probeKey       = "_/probe"
	importingKey   = "_/loading" // a copy into this store has not finished
	movedKey       = "_/moved"   // the ledger has been migrated to another store
)

// ProbedPrefixes begin the keys that each call looks for, and mostly does not find. A store can make that cheap.
var ProbedPrefixes = [...]string{hashPrefix, listPrefix}

// Hash is a digest. It is a string so that it can be compared, and be part of a key.
type Hash string

// HashOf keeps 160 bits of a digest, which is past any chance of a collision.
func HashOf(sum [32]byte) Hash { return Hash(sum[:20]) }

var idEncoding = base32.NewEncoding("0123456789abcdefghjkmnpqrstvwxyz").WithPadding(base32.NoPadding)

// NewID makes an id that is safe in a URL and sorts by time.
func NewID(s sched.Scheduler) string {
	id := make([]byte, 16)
	copy(id, stamp(s.Now()))
	s.Random(id[8:])
	return idEncoding.EncodeToString(id)
}

// IsID reports whether NewID could have made this text.
func IsID(text string) bool {
	id, err := idEncoding.DecodeString(text)
	return err == nil && len(id) == 16
}

const stampSize = 8

// stamp is a time as bytes that sort.
func stamp(t time.Time) string { return ordinal(t.UnixNano()) }

func ordinal(n int64) string { return string(binary.BigEndian.AppendUint64(nil, uint64(n))) }

func entriesOf(run string) string { return entryPrefix + strconv.Itoa(len(run)) + ":" + run }

func entryKey(run string, seq int) string { return entriesOf(run) + ordinal(int64(seq)) }

// Queue is a list of effects or runs in the order of a time of theirs.
type Queue string

// The queues, each with the time that orders it.
const (
	LookupQueue   Queue = "l" // unknown and running effects, by their next lookup or poll
	ApprovalQueue Queue = "a" // approval requests, by when their question or approval runs out
	ExpiryQueue   Queue = "x" // final effects and tombstones, by the end of their retention
	IdleQueue     Queue = "i" // open runs, by their last call
	OverdueQueue  Queue = "o" // committing and undoing runs, by when a person is told of the delay
	ReleaseQueue  Queue = "t" // closed runs that still hold their effects, by their close
	ForgetQueue   Queue = "f" // other closed runs, by when to try forgetting them
)

func (q Queue) key(at time.Time, id string) string { return queuePrefix + string(q) + stamp(at) + id }
