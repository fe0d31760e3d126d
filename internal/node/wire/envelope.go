package wire

import (
	"encoding/json"
	"errors"
	"fmt"
)

// Version is the version of the protocol. Adding an op or a key does not change it.
const Version = 1

// The longest lines that each side reads.
const (
	MaxRequest = 64 << 10
	MaxReply   = 64 << 20 // a task's whole history is one line
)

// MaxText is the most bytes in a name or other text of a request.
const MaxText = 1024

// Op names what a request asks for.
type Op string

// Request is the keys that every request has.
type Request struct {
	Version int `json:"v"`
	Op      Op  `json:"op"`
}

// Reply is the keys that every reply has.
type Reply struct {
	OK bool `json:"ok"`
	*Error
}

// RowPrefix starts each line of a stream, which is {"row":...}. A [Reply] ends the stream.
const RowPrefix = `{"row":`

// Code is the kind of an [Error].
type Code string

// The codes.
const (
	BadRequest Code = "bad_request"
	BadVersion Code = "bad_version"
	UnknownOp  Code = "unknown_op"
	Denied     Code = "denied"
	NotFound   Code = "not_found"
	Limit      Code = "limit"
	Failed     Code = "failed"
)

// Error is a refusal that travels in a reply.
type Error struct {
	Code    Code   `json:"code"`
	Message string `json:"error"`
}

func (e *Error) Error() string { return e.Message }

// Errorf returns an [*Error].
func Errorf(code Code, format string, args ...any) error {
	return &Error{code, fmt.Sprintf(format, args...)}
}

// CodeOf returns the code of the refusal within err, or nothing if there is none.
func CodeOf(err error) Code {
	if refusal, ok := errors.AsType[*Error](err); ok {
		return refusal.Code
	}
	return ""
}

// Line returns one flat object with the keys of head and of body, and a newline. Body may be nil.
func Line[Head Request | Reply](head Head, body any) ([]byte, error) {
	line, err := json.Marshal(head)
	if err != nil || body == nil {
		return append(line, '\n'), err
	}
	rest, err := json.Marshal(body)
	if err != nil {
		return nil, err
	}
	if len(rest) > len("{}") {
		line[len(line)-1] = ','
		line = append(line, rest[1:]...)
	}
	return append(line, '\n'), nil
}

// Decode reads the keys of a line that into has, and ignores the others.
func Decode(line []byte, into any) error {
	err := json.Unmarshal(line, into)
	if err == nil {
		return nil
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
		return Errorf(BadRequest, "the key %q cannot take this value: %.40s", wrong.Field, wrong.Value)
	}
	return Errorf(BadRequest, "not a valid JSON object: %.120s", err)
}
