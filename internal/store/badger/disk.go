package badger

import (
	"fmt"
	"sync"
	"time"
)

// writeFloor is the free space below which nothing at all is written. Badger writes through memory maps, so a full disk
// crashes the process instead of returning an error.
const writeFloor = 32 << 20

// claimFloor is the lowest effective store.min_free. It leaves space for the results of sends in progress.
const claimFloor = 2 * writeFloor

// disk watches the free space under the data directory.
type disk struct {
	path    string
	minFree int64
	measure func(path string) (free int64, err error)

	mu       sync.Mutex
	last     space
	measured time.Time
}

// space is one measurement.
type space struct {
	path string
	free int64
	err  error
}

// space gives a measurement that is less than maxAge old.
func (d *disk) space(maxAge time.Duration) space {
	d.mu.Lock()
	defer d.mu.Unlock()
	if time.Since(d.measured) >= maxAge {
		free, err := d.measure(d.path)
		d.last, d.measured = space{d.path, free, err}, time.Now()
	}
	return d.last
}

// checkSpaceToClaim runs for every call, so it does not measure each time.
func (d *disk) checkSpaceToClaim() error {
	recent := d.space(20 * time.Millisecond)
	if d.minFree < claimFloor {
		return recent.require(claimFloor, "a new effect needs")
	}
	return recent.require(d.minFree, "store.min_free asks for")
}

func (d *disk) checkSpaceToWrite() error {
	now := d.space(0)
	return now.reserve(0)
}

// reserve sets aside space for a write, above writeFloor.
func (s *space) reserve(size int64) error {
	err := s.require(writeFloor+size, "a write needs")
	if err == nil {
		s.free -= size
	}
	return err
}

func (s *space) require(need int64, who string) error {
	switch {
	case s.err != nil:
		return fmt.Errorf("the free space under %s cannot be measured: %w", s.path, s.err)
	case s.free < need:
		return fmt.Errorf("the disk under %s has %d MiB free, and %s %d MiB", s.path, s.free>>20, who, need>>20)
	}
	return nil
}

// A compaction can rewrite most of the ledger, and deletes no table before it has written every new one. Ids sort by
// time, so a table with a recent record and any key before the oldest overlaps every record in the level below. Badger
// cannot be made to wait for free space, so the operator is warned instead.

const (
	headroomEvery = 10 * time.Second
	headroomAgain = time.Hour // between warnings
)

// headroomLoop warns while a compaction could fill the disk.
func (s *Store) headroomLoop() {
	for wait := time.Duration(0); s.sleep(wait); {
		wait = headroomEvery
		if s.warnOfHeadroom() {
			wait = headroomAgain
		}
	}
}

func (s *Store) warnOfHeadroom() (warned bool) {
	var tables int64
	for _, level := range s.db.Levels() {
		tables += level.Size
	}
	now := s.disk.space(0)
	err := now.require(writeFloor+tables, "a compaction may need")
	if err != nil {
		s.log.Warn("the ledger's disk is nearly full; free some space, or a compaction may fill the disk and crash the sidecar", "reason", err)
	}
	return err != nil
}

// checkSpaceToStart also names the space for a compaction, since a start resumes one that may have filled the disk.
func (s *Store) checkSpaceToStart() error {
	err := s.disk.checkSpaceToWrite()
	if err == nil {
		return nil
	}
	tables, _ := s.dir.tables() // damage is reported once there is free space
	if len(tables) == 0 {
		return err
	}
	need := int64(writeFloor)
	for _, t := range tables {
		need += t.size
	}
	return fmt.Errorf("%w; make %d MiB free, which a compaction may need", err, need>>20)
}
