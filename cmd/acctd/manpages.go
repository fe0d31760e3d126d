//go:build manpages

package main

import (
	"log"
	"os"

	"github.com/spf13/cobra/doc"
)

// With this tag the program writes its man pages to a directory and exits. That keeps the
// generator out of the binary that ships: go run -tags manpages ./cmd/acctd DIR VERSION
func init() {
	root := newRoot()
	root.DisableAutoGenTag = true
	header := &doc.GenManHeader{Section: "1", Source: "acctd " + os.Args[2], Manual: "acctd manual"}
	if err := doc.GenManTree(root, header, os.Args[1]); err != nil {
		log.Fatal(err)
	}
	os.Exit(0)
}
