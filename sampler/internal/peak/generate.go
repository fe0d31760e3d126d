package peak

// The objects are committed, so that building acctd needs only Go. Another version of clang gives other bytes.
// Level v2 of the instruction set is the newest whose atomic additions Linux 5.10 takes.

//go:generate go tool bpf2go -cc clang-14 -strip llvm-strip-14 -output-stem tracker -type size -type counter -type mapper -type batch -type share -type used -type report bpf bpf/tracker.c -- -mcpu=v2 -Wall -Werror
//go:generate go tool bpf2go -cc clang-14 -strip llvm-strip-14 -output-stem testing -output-suffix _test -no-global-types testing bpf/testing.c -- -mcpu=v2 -Wall -Werror
