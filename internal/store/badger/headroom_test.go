package badger

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// withLargeTable opens a store whose one table takes over 1 MiB, and gives that table's size.
func withLargeTable(t *testing.T) (s *Store, size int64) {
	t.Helper()
	dir := t.TempDir()
	s = opened(t, dir)
	for n := range 15 {
		must(t, s.Update(putting(fmt.Sprint("key", n, "-"), 100, 1000)))
	}
	must(t, s.Close())
	info, err := os.Stat(only(t, dir, "*.sst"))
	must(t, err)
	return opened(t, dir), info.Size()
}

func TestADiskWithNoRoomForACompactionIsWarnedOf(t *testing.T) {
	t.Parallel()
	s, size := withLargeTable(t)
	var log strings.Builder
	s.log = slog.New(slog.NewTextHandler(&log, nil))

	setFree(s, writeFloor+size)
	if s.warnOfHeadroom() || log.Len() > 0 {
		t.Errorf("with room enough, the log has %q", log.String())
	}
	setFree(s, writeFloor+size-1<<20)
	if want := "has 32 MiB free, and a compaction may need 33 MiB"; !s.warnOfHeadroom() || !strings.Contains(log.String(), want) {
		t.Errorf("the log has %q, want %q", log.String(), want)
	}
}

func TestAStartOnAFullDiskNamesTheRoomForACompaction(t *testing.T) {
	t.Parallel()
	s, _ := withLargeTable(t)
	// A compaction left this unfinished, and a start deletes it.
	must(t, os.WriteFile(filepath.Join(s.dir.badger(), "999999.sst"), make([]byte, 2<<20), 0o600))
	setFree(s, 0)
	wantError(t, s.checkSpaceToStart(), "has 0 MiB free, and a write needs 32 MiB; make 33 MiB free")
	setFree(s, writeFloor)
	must(t, s.checkSpaceToStart())
}
