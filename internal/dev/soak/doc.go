// Package soak is the soak test, which scripts/soak runs.
package soak
