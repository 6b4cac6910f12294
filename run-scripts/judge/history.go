package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// How an operation ended.
const (
	endedOK      = "ok"
	endedRefused = "refused" // The function returned an error, having read what it reports on.
	endedFailed  = "failed"  // The client says that it had no effect.
	endedUnknown = "unknown" // It took effect once, at any time after its call, or never.
)

// An operation is one line of a history.
type operation struct {
	Caller   int      `json:"caller"`
	Group    uint64   `json:"group"` // Groups share no key.
	Kind     string   `json:"kind"`
	Keys     []int    `json:"keys"`   // Places in the group. For a range, all within its bounds, in its order.
	Amount   uint64   `json:"amount"` // What it writes or adds.
	Skip     uint     `json:"skip"`   // How many rows a range passes over.
	Limit    uint     `json:"limit"`  // How many it gives at most.
	CallNs   int64    `json:"call_ns"`
	ReturnNs int64    `json:"return_ns"`
	Ending   string   `json:"ending"`
	Seen     []uint64 `json:"seen"`  // Its answer, if it ended well.
	Place    string   `json:"place"` // Where it ended, if it is a call that ended well.
}

// readHistory reads operations as JSON, one after another, and refuses any that make no sense.
func readHistory(input io.Reader) ([]operation, error) {
	decoder := json.NewDecoder(input)
	decoder.DisallowUnknownFields()
	var history []operation
	for {
		var op operation
		err := decoder.Decode(&op)
		if errors.Is(err, io.EOF) {
			return history, nil
		}
		if err == nil {
			err = op.validate()
		}
		if err != nil {
			return nil, fmt.Errorf("operation %d: %w", len(history)+1, err)
		}
		history = append(history, op)
	}
}

func (op operation) validate() error {
	switch op.Ending {
	case endedOK, endedRefused, endedFailed, endedUnknown:
	default:
		return fmt.Errorf("there is no ending %q", op.Ending)
	}
	if _, known := effects[op.Kind]; !known {
		return fmt.Errorf("there is no kind %q", op.Kind)
	}
	if len(op.Keys) == 0 || (op.Kind == "rename" && len(op.Keys) != 2) {
		return fmt.Errorf("%s cannot have %d keys", op.Kind, len(op.Keys))
	}
	for _, key := range op.Keys {
		if key < 0 || key >= groupKeys {
			return fmt.Errorf("a group has no key %d", key)
		}
	}
	if op.ReturnNs < op.CallNs {
		return errors.New("it returns before it is called")
	}
	return nil
}

// groups splits a history into parts that share no key, in the order of their first operations.
func groups(history []operation) [][]operation {
	places := map[uint64]int{}
	var parts [][]operation
	for _, op := range history {
		if _, known := places[op.Group]; !known {
			places[op.Group] = len(parts)
			parts = append(parts, nil)
		}
		parts[places[op.Group]] = append(parts[places[op.Group]], op)
	}
	return parts
}
