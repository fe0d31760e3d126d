package filelock

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestOnlySharedLocksGoTogether(t *testing.T) {
	for _, c := range []struct {
		first, second Mode
		want          error
	}{
		{Shared, Shared, nil},
		{Shared, Exclusive, ErrTaken},
		{Exclusive, Shared, ErrTaken},
		{WaitExclusive, Exclusive, ErrTaken},
	} {
		path := filepath.Join(t.TempDir(), "lock")
		first, err := Open(path, os.O_RDWR|os.O_CREATE, c.first)
		if err != nil {
			t.Fatal(err)
		}
		second, err := Open(path, os.O_RDWR, c.second)
		if !errors.Is(err, c.want) {
			t.Errorf("mode %d beside mode %d: got %v, want %v", c.second, c.first, err, c.want)
		}
		if err == nil {
			_ = Close(second)
		}
		_ = Close(first)
		last, err := Open(path, os.O_RDWR, Exclusive)
		if err != nil {
			t.Fatalf("after both were closed: %v", err)
		}
		_ = Close(last)
	}
}

func TestRemovedFileCannotBeLocked(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "lock"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if err := os.Remove(file.Name()); err != nil {
		t.Fatal(err)
	}
	if err := Lock(file, Exclusive); !errors.Is(err, ErrRemoved) {
		t.Errorf("got %v, want %v", err, ErrRemoved)
	}
}
