package main

import (
	"fmt"
	"time"

	"github.com/anishathalye/porcupine"
)

const groupKeys = 4

// How long the search of one group may take.
const patience = time.Minute

// A doctored group that takes longer than this counts as not rejected.
const doctoredPatience = 3 * time.Second

// A state is the numbers under one group's keys, with 0 for an absent one. The model takes each
// operation as one step over all of them, so a linearizable history is strictly serializable.
type state [groupKeys]uint64

// An effect changes the state, in which the operation's keys hold old. It returns the answer, and
// whether the operation is refused instead.
type effect func(next *state, op operation, old []uint64) (answer []uint64, refused bool)

var effects = map[string]effect{
	"get":      read,
	"multiget": read,
	"read":     read,
	"put":      write,
	"multiput": write,
	"delete": func(next *state, op operation, old []uint64) ([]uint64, bool) {
		next[op.Keys[0]] = 0
		if old[0] == 0 {
			return []uint64{0}, false
		}
		return []uint64{1}, false
	},
	"add": func(next *state, op operation, old []uint64) ([]uint64, bool) {
		for _, key := range op.Keys {
			next[key] += op.Amount
		}
		return old, false
	},
	"derive": func(next *state, op operation, old []uint64) ([]uint64, bool) {
		next[op.Keys[0]] = old[len(old)-1] + op.Amount
		return old, false
	},
	"rename": func(next *state, op operation, old []uint64) ([]uint64, bool) {
		if old[0] == 0 || old[1] != 0 {
			return nil, true
		}
		next[op.Keys[0]], next[op.Keys[1]] = 0, old[0]
		return old, false
	},
	"range": func(now *state, op operation, _ []uint64) ([]uint64, bool) {
		return now.rows(op), false
	},
	"count": func(now *state, op operation, _ []uint64) ([]uint64, bool) {
		return []uint64{now.count(op)}, false
	},
	"join": func(next *state, op operation, _ []uint64) ([]uint64, bool) {
		count := next.count(op)
		if count < uint64(op.Limit) {
			next[op.Keys[0]] = op.Amount
		}
		return []uint64{count}, false
	},
	"insert": func(next *state, op operation, _ []uint64) ([]uint64, bool) {
		next[op.Keys[0]] = op.Amount
		return next.rows(op), false
	},
	"take": func(next *state, op operation, _ []uint64) ([]uint64, bool) {
		rows := next.rows(op)
		for i := 0; i < len(rows); i += 2 {
			next[rows[i]] = 0
		}
		return rows, false
	},
}

// rows gives the place and then the number of each row of an operation's range.
func (s *state) rows(op operation) []uint64 {
	var rows []uint64
	var passed uint
	for _, key := range op.Keys {
		if s[key] == 0 {
			continue
		}
		if passed >= op.Skip && passed < op.Skip+op.Limit {
			rows = append(rows, uint64(key), s[key])
		}
		passed++
	}
	return rows
}

func (s *state) count(op operation) uint64 {
	return uint64(len(s.rows(op)) / 2)
}

func read(_ *state, _ operation, old []uint64) ([]uint64, bool) {
	return old, false
}

func write(next *state, op operation, _ []uint64) ([]uint64, bool) {
	for _, key := range op.Keys {
		next[key] = op.Amount
	}
	return nil, false
}

// step applies an operation, and tells whether it could have ended as it did.
func step(now state, op operation) (bool, state) {
	old := make([]uint64, len(op.Keys))
	for i, key := range op.Keys {
		old[i] = now[key]
	}
	answer, refused := effects[op.Kind](&now, op, old)
	switch op.Ending {
	case endedUnknown:
		return true, now
	case endedRefused:
		return refused, now
	default:
		return !refused && equal(answer, op.Seen), now
	}
}

func equal(left, right []uint64) bool {
	same := len(left) == len(right)
	for i := 0; same && i < len(left); i++ {
		same = left[i] == right[i]
	}
	return same
}

var model = porcupine.Model{
	Init: func() any { return state{} },
	Step: func(now, op, _ any) (bool, any) { return step(now.(state), op.(operation)) },
	DescribeOperation: func(input, _ any) string {
		op := input.(operation)
		return fmt.Sprintf("%s(%v, %d, skip %d, limit %d): %s %v %s",
			op.Kind, op.Keys, op.Amount, op.Skip, op.Limit, op.Ending, op.Seen, op.Place)
	},
}

// timeline gives porcupine one group. A failed operation is left out, so any effect of it is
// unexplained. One with an unknown outcome returns after all others: to take effect last is the
// same as never to.
func timeline(group []operation) []porcupine.Operation {
	var endNs int64
	for _, op := range group {
		if op.ReturnNs >= endNs {
			endNs = op.ReturnNs + 1
		}
	}
	var timed []porcupine.Operation
	for _, op := range group {
		entry := porcupine.Operation{ClientId: op.Caller, Input: op, Call: op.CallNs, Return: op.ReturnNs}
		if op.Ending == endedUnknown {
			entry.Return = endNs
		}
		if op.Ending != endedFailed {
			timed = append(timed, entry)
		}
	}
	return timed
}

func judge(group []operation) porcupine.CheckResult {
	return judgeWithin(group, patience)
}

func judgeWithin(group []operation, limit time.Duration) porcupine.CheckResult {
	return porcupine.CheckOperationsTimeout(model, timeline(group), limit)
}
