package sampler

import (
	"bytes"
	"iter"

	"github.com/acctd/acctd/record"
)

// maxNumber leaves room to add figures without overflow. As microseconds it is 18,000 years.
const maxNumber = 1 << 59

// number parses a whole number that has nothing but blanks around it.
func number(text []byte) record.Int {
	n, ok := unsigned(text)
	if !ok || n > maxNumber {
		return record.Int{}
	}
	return known(n)
}

func unsigned(text []byte) (n uint64, ok bool) {
	text = bytes.TrimSpace(text)
	for _, c := range text {
		digit := uint64(c - '0')
		if digit > 9 || n > (1<<64-1-digit)/10 {
			return 0, false
		}
		n = n*10 + digit
	}
	return n, len(text) > 0
}

// rows yields the key and the rest of each line. A last line without its newline was cut short, and
// is left out.
func rows(text []byte, separator byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		for {
			end := bytes.IndexByte(text, '\n')
			if end < 0 {
				return
			}
			if cut := bytes.IndexByte(text[:end], separator); cut > 0 && !yield(text[:cut], text[cut+1:end]) {
				return
			}
			text = text[end+1:]
		}
	}
}

// valueOf returns one number from a file of "key number" lines.
func valueOf(text []byte, key string) record.Int {
	for name, value := range rows(text, ' ') {
		if string(name) == key {
			return number(value)
		}
	}
	return record.Int{}
}

// kibibytes parses a value such as "  1692 kB" into bytes.
func kibibytes(text []byte) record.Int {
	if n, ok := number(bytes.TrimSuffix(text, []byte("kB"))).Get(); ok && n <= maxNumber>>10 {
		return record.Known(n << 10)
	}
	return record.Int{}
}

// appendPids adds the pids in a cgroup.procs file, but for the one to skip. A process in another pid
// namespace is listed as 0.
func appendPids(pids []int, text []byte, skip int) []int {
	for line := range bytes.Lines(text) {
		if pid := number(line).Or(0); pid > 0 && pid < 1<<31 && int(pid) != skip && line[len(line)-1] == '\n' {
			pids = append(pids, int(pid))
		}
	}
	return pids
}
