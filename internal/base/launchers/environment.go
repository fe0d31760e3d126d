package launchers

import (
	"strconv"
	"strings"
)

// Environment holds variables by name.
type Environment map[string]string

// Parse returns the variables of a list of NAME=value.
func Parse(environ []string) Environment {
	env := make(Environment, len(environ))
	for _, entry := range environ {
		name, value, _ := strings.Cut(entry, "=")
		if name != "" {
			env[name] = value
		}
	}
	return env
}

// Number returns the value of a variable, if that is a number below 2^30.
func (e Environment) Number(name string) (int64, bool) {
	n, err := strconv.ParseUint(strings.TrimSpace(e[name]), 10, 30)
	if err != nil {
		return 0, false
	}
	return int64(n), true
}

// Join returns the names and values of those of the named variables that are set, as one text.
func (e Environment) Join(names ...string) string {
	var text strings.Builder
	for _, name := range names {
		value := e[name]
		if value != "" {
			text.WriteString(name + "=" + value + "\x00")
		}
	}
	return text.String()
}
