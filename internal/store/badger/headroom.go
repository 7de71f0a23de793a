package badger

import (
	"fmt"
	"time"
)

// A compaction can rewrite most of the ledger, and deletes no table before it has written every new one.
// Ids sort by time, so one table with a recent record and any key before the oldest overlaps all the
// records in the level below. Badger cannot be told to wait for room, so the operator is told instead.

const (
	headroomEvery = 10 * time.Second
	headroomAgain = time.Hour // between warnings
)

// headroomLoop warns while a compaction could fill the disk.
func (s *Store) headroomLoop() {
	for wait := time.Duration(0); s.pause(wait); {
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
	err := now.has(writeFloor+tables, "a compaction may need")
	if err != nil {
		s.log.Warn("the ledger needs more room, or a compaction may fill the disk and end the process", "reason", err)
	}
	return err != nil
}

// roomToStart names the room for a compaction too, since a start resumes the one that may have filled the disk.
func (s *Store) roomToStart() error {
	err := s.disk.roomToWrite()
	if err == nil {
		return nil
	}
	tables, _ := s.dir.tables() // damage is reported once there is room
	if len(tables) == 0 {
		return err
	}
	need := int64(writeFloor)
	for _, t := range tables {
		need += t.size
	}
	return fmt.Errorf("%w; make %d MiB free, which a compaction may need", err, need>>20)
}
