package ledger

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
)

// unstored names the fields that are no part of a record's value.
var unstored = map[string]bool{
	"Effect.ID": true, "Run.ID": true, // they are in the key
	"Effect.stored": true, "Run.stored": true, "uptime.mu": true, "uptime.ticked": true,
}

// filler gives every field a value of its own. Flags have too few, so only the one numbered flag is set.
type filler struct {
	t           *testing.T
	flag, flags int
	n           int64
}

func (f *filler) fill(v reflect.Value) {
	f.n++
	switch v.Kind() {
	case reflect.Bool:
		v.SetBool(f.flags == f.flag)
		f.flags++
	case reflect.Int, reflect.Int64:
		v.SetInt(f.n << 20)
	case reflect.Uint8:
		v.SetUint(uint64(f.n) % 256)
	case reflect.String:
		v.SetString(fmt.Sprint("\x00\xff", f.n, strings.Repeat("é", int(f.n))))
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 2, 2))
		fallthrough
	case reflect.Array:
		for i := range v.Len() {
			f.fill(v.Index(i))
		}
	case reflect.Struct:
		if v.Type() == reflect.TypeFor[time.Time]() {
			v.Set(reflect.ValueOf(time.Unix(1_800_000_000, f.n)))
			return
		}
		for i := range v.NumField() {
			if field := v.Field(i); !unstored[v.Type().Name()+"."+v.Type().Field(i).Name] {
				f.fill(reflect.NewAt(field.Type(), unsafe.Pointer(field.UnsafeAddr())).Elem()) // unexported ones too
			}
		}
	default:
		f.t.Fatalf("the test cannot fill a %s yet", v.Type())
	}
}

func everyRecord() []record {
	return []record{
		new(Effect), new(Run), new(Entry), new(RouteVersion), new(Notice), new(uptimeCount), new(idList), new(raw),
		new(storedRequest), new(storedResponse), new(storedFields),
	}
}

func blank(like record) record { return reflect.New(reflect.TypeOf(like).Elem()).Interface().(record) }

func filled(t *testing.T, like record, flag int) (r record, flags int) {
	r, f := blank(like), filler{t: t, flag: flag}
	f.fill(reflect.ValueOf(r).Elem())
	switch r := r.(type) { // a state is not just any number
	case *Effect:
		r.State = lifecycle.Unknown
	case *Run:
		r.State = lifecycle.RunRestoredUndoing
	}
	return r, f.flags
}

func packed(key string, r record) []byte { return seal(key, encode([]byte{Format}, r)) }

func TestEveryFieldOfEveryRecordIsStored(t *testing.T) {
	t.Parallel()
	for _, like := range everyRecord() {
		for flag, flags := -1, 0; flag < flags; flag++ {
			var want record
			want, flags = filled(t, like, flag)
			got := blank(like)
			if err := unpack("key", packed("key", want), got); err != nil || !reflect.DeepEqual(got, want) {
				t.Fatalf("read %+v (error: %v), want %+v", got, err, want)
			}
		}
	}
}

// Only a state's label is stored, so the states that share one must be told apart by the rest of the record.
func TestEveryStateIsReadAsItWasWritten(t *testing.T) {
	t.Parallel()
	for state := lifecycle.New; state <= lifecycle.UndoFailed; state++ {
		var written, read Effect
		written.State, written.Deferral.On = state, state.In(lifecycle.Deferred, lifecycle.SendFailed)
		if state == lifecycle.Approved {
			written.Approval.Status = lifecycle.ApprovalGiven
		}
		if state == lifecycle.RejectionStored {
			written.inline[AnswerBlob] = []byte("answer")
		}
		if err := unpack("key", packed("key", &written), &read); err != nil || read.State != state {
			t.Errorf("the effect's state %d was read as %d (error: %v)", state, read.State, err)
		}
	}
	for state := lifecycle.RunOpen; state <= lifecycle.RunRestoredUndoing; state++ {
		var read Run
		if err := unpack("key", packed("key", &Run{Run: lifecycle.Run{State: state}}), &read); err != nil || read.State != state {
			t.Errorf("the run's state %d was read as %d (error: %v)", state, read.State, err)
		}
	}
}

func TestZeroTimesAndMissingBodiesStaySo(t *testing.T) {
	t.Parallel()
	var e Effect
	if err := unpack("key", packed("key", &Effect{}), &e); err != nil || !e.Lookup.Next.IsZero() {
		t.Errorf("a zero time was read as %v (error: %v)", e.Lookup.Next, err)
	}
	for _, body := range [][]byte{nil, {}} {
		var got storedResponse
		if err := unpack("key", packed("key", &storedResponse{Body: body}), &got); err != nil || !reflect.DeepEqual(got.Body, body) {
			t.Errorf("the body %#v was read as %#v (error: %v)", body, got.Body, err)
		}
	}
}

// oneValue is a store that gives the same value for every key.
type oneValue []byte

func (v oneValue) Get(string) ([]byte, error) { return v, nil }

func TestADamagedRecordIsNeverAMissingOne(t *testing.T) {
	t.Parallel()
	effect, _ := filled(t, new(Effect), 0)
	value := packed(effectPrefix+"id", effect)
	read := func(id string, value []byte) (*Effect, error) { return Reader{get: oneValue(value)}.Effect(id) }
	wantDamaged := func(what, id string, value []byte) {
		if e, err := read(id, value); e != nil || !errors.Is(err, ErrDamaged) || errors.Is(err, ErrNotFound) {
			t.Fatalf("%s gave %+v (error: %v), want it to be damaged", what, e, err)
		}
	}
	for i := range value {
		value[i] ^= 1 << (i % 8)
		wantDamaged(fmt.Sprint("a flip in byte ", i), "id", value)
		value[i] ^= 1 << (i % 8)
		wantDamaged(fmt.Sprint("a cut at byte ", i), "id", value[:i])
	}
	wantDamaged("another key's value", "other", value)
	if e, err := read("id", value); e == nil || err != nil {
		t.Errorf("the whole record gave %+v (error: %v)", e, err)
	}
}

func TestARecordOfANewerFormatIsAnError(t *testing.T) {
	t.Parallel()
	value := seal(runPrefix+"id", encode([]byte{Format + 1}, &Run{}))
	run, err := Reader{get: oneValue(value)}.Run("id")
	if run != nil || err == nil || errors.Is(err, ErrNotFound) || !strings.Contains(err.Error(), fmt.Sprint("has format ", Format+1)) {
		t.Errorf("got %+v (error: %v), want an error that names the format", run, err)
	}
}

func FuzzDecodingNeverPanics(f *testing.F) {
	f.Add(encode(nil, &Effect{Effect: lifecycle.Effect{State: lifecycle.Done, Ownership: lifecycle.Ownership{Runs: []lifecycle.Membership{{Run: "run"}}}, History: lifecycle.History{{What: "sent"}}}}))
	f.Add([]byte("\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff"))
	f.Add([]byte("\x01\x01\x01\x01"))
	f.Fuzz(func(t *testing.T, payload []byte) {
		for _, r := range everyRecord() {
			if err := decode("key", payload, r); err != nil && !errors.Is(err, ErrDamaged) {
				t.Errorf("decoding a %T gave %v", r, err)
			}
		}
	})
}
