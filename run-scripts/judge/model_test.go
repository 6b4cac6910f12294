package main

import (
	"strings"
	"testing"

	"github.com/anishathalye/porcupine"
)

var a, b, ab, ba = []int{0}, []int{1}, []int{0, 1}, []int{1, 0}

func ok(from, to int64, kind string, keys []int, amount uint64, seen ...uint64) operation {
	return operation{CallNs: from, ReturnNs: to, Kind: kind, Keys: keys, Amount: amount, Seen: seen, Ending: endedOK}
}

func ended(ending string, op operation) operation {
	op.Ending = ending
	return op
}

func ranged(skip, limit uint, op operation) operation {
	op.Skip, op.Limit = skip, limit
	return op
}

func expect(t *testing.T, verdict porcupine.CheckResult, histories map[string][]operation) {
	for name, history := range histories {
		if got := judge(history); got != verdict {
			t.Errorf("%s: %s", name, got)
		}
	}
}

func TestAnomaliesAreRejected(t *testing.T) {
	expect(t, porcupine.Illegal, map[string][]operation{
		"lost write":      {ok(0, 1, "put", a, 5), ok(2, 3, "get", a, 0, 0)},
		"lost update":     {ok(0, 9, "add", a, 1, 0), ok(0, 9, "add", a, 2, 0)},
		"write skew":      {ok(0, 9, "derive", ab, 1, 0, 0), ok(0, 9, "derive", ba, 2, 0, 0)},
		"torn multiget":   {ok(0, 9, "multiput", ab, 5), ok(0, 9, "multiget", ab, 0, 5, 0)},
		"torn multiput":   {ok(0, 9, "multiput", ab, 5), ok(1, 2, "get", a, 0, 5), ok(3, 4, "get", b, 0, 0)},
		"repeated delete": {ok(0, 1, "put", a, 5), ok(2, 3, "delete", a, 0, 0)},
		"false refusal":   {ok(0, 1, "put", a, 5), ended(endedRefused, ok(2, 3, "rename", ab, 0))},
		"failed, applied": {ended(endedFailed, ok(0, 1, "put", a, 5)), ok(2, 3, "get", a, 0, 5)},
		"unknown, twice":  {ended(endedUnknown, ok(0, 1, "add", a, 5)), ok(2, 3, "get", a, 0, 10)},
		"unknown, early":  {ok(0, 1, "get", a, 0, 5), ended(endedUnknown, ok(2, 3, "put", a, 5))},
		"unknown, undone": {ended(endedUnknown, ok(0, 1, "put", a, 5)), ok(2, 3, "get", a, 0, 5), ok(4, 5, "get", a, 0, 0)},
	})
}

func TestAPhantomIsRejected(t *testing.T) {
	join := func(keys []int, count uint64) operation { return ranged(0, 1, ok(0, 9, "join", keys, 5, count)) }
	insert := func(keys []int, rows ...uint64) operation { return ranged(0, 2, ok(0, 9, "insert", keys, 5, rows...)) }
	both := ok(0, 1, "multiput", ab, 5)
	expect(t, porcupine.Illegal, map[string][]operation{
		"both join":       {join(ab, 0), join(ba, 0)},
		"both are alone":  {insert(ab, 0, 5), insert(ba, 1, 5)},
		"missed insert":   {ok(0, 1, "put", b, 5), ranged(0, 2, ok(2, 3, "range", ab, 0))},
		"torn count":      {both, ranged(0, 2, ok(0, 9, "count", ab, 0, 1))},
		"not the first":   {both, ranged(0, 1, ok(2, 3, "take", ab, 0, 1, 5))},
		"both take a row": {both, ranged(0, 1, ok(2, 9, "take", ab, 0, 0, 5)), ranged(0, 1, ok(2, 9, "take", ab, 0, 0, 5))},
	})
	expect(t, porcupine.Ok, map[string][]operation{
		"one joins":        {join(ab, 0), join(ba, 1)},
		"one is alone":     {insert(ab, 0, 5), insert(ba, 1, 5, 0, 5)},
		"after a skip":     {both, ranged(1, 1, ok(2, 3, "take", ab, 0, 1, 5))},
		"each takes a row": {both, ranged(0, 1, ok(2, 9, "take", ab, 0, 0, 5)), ranged(0, 1, ok(2, 9, "take", ab, 0, 1, 5))},
	})
}

func TestAnUnknownOutcomeMayTakeEffectLateOrNever(t *testing.T) {
	unknown := ended(endedUnknown, ok(0, 1, "add", ab, 5))
	expect(t, porcupine.Ok, map[string][]operation{
		"never": {unknown, ok(2, 3, "multiget", ab, 0, 0, 0)},
		"late":  {unknown, ok(2, 3, "get", a, 0, 0), ok(4, 5, "multiget", ab, 0, 5, 5)},
	})
}

func TestALineThatMakesNoSenseIsRefused(t *testing.T) {
	for _, line := range []string{
		`{"kind": "scan", "keys": [0], "ending": "ok"}`,
		`{"kind": "get", "keys": [4], "ending": "ok"}`,
		`{"kind": "get", "keys": [0], "ending": "fine"}`,
		`{"kind": "get", "keys": [0], "ending": "ok", "call_ns": 1}`,
		`{"kind": "get", "keys": [0], "end`,
	} {
		if _, err := readHistory(strings.NewReader(line)); err == nil {
			t.Errorf("it took %s", line)
		}
	}
}
