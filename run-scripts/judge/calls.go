package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"reflect"

	"github.com/anishathalye/porcupine"
)

// What a survey gives for a key that is not there.
const absent = math.MaxUint32

// A call is one of the bank's or the ring's. Each line of their history is a stretch of calls,
// whose first and last are surveys that overlap no other.
type call struct {
	Function string   `json:"function"`
	Words    []uint32 `json:"words"`
	Seen     []uint32 `json:"seen"` // Its answer, or null if the function returned an error.
	Call     int64    `json:"call"`
	Return   int64    `json:"return"`
}

// A table holds a balance for each account, or a successor for each node of the ring.
type table [128]uint32

func balance(value uint32) uint32 {
	if value == absent {
		return 0
	}
	return value
}

// after gives the table that a call leaves, and its answer, which is nil for an error.
func (t table) after(c call) (table, []uint32) {
	w, answer := c.Words, []uint32{}
	next := t[w[0]]
	switch {
	case c.Function == "survey":
		for _, key := range w {
			answer = append(answer, t[key])
		}
	case c.Function == "transfer" && balance(next) < w[2]:
		answer = nil
	case c.Function == "transfer":
		t[w[0]], t[w[1]] = next-w[2], balance(t[w[1]])+w[2]
		if t[w[0]] == 0 {
			t[w[0]] = absent
		}
	case c.Function == "splice" && next == absent && t[w[1]] != absent:
		answer = []uint32{absent, t[w[1]]}
		t[w[1]], t[w[0]] = w[0], t[w[1]]
	case next == absent:
	case c.Function == "rewire" && t[next] == w[0]:
		answer = []uint32{next, w[0]}
	case c.Function == "rewire":
		third := t[next]
		answer = []uint32{next, third, t[third]}
		t[w[0]], t[third], t[next] = third, next, t[third]
	case c.Function == "unlink" && next != 0:
		answer = []uint32{next, t[next]}
		t[w[0]], t[next] = t[next], absent
	default:
		answer = []uint32{next}
	}
	return t, answer
}

func judgeStretch(stretch []call) porcupine.CheckResult {
	var first table
	for place, seen := range stretch[0].Seen {
		first[stretch[0].Words[place]] = seen
	}
	model := porcupine.Model{
		Init: func() any { return first },
		Step: func(state, input, _ any) (bool, any) {
			next, answer := state.(table).after(input.(call))
			return reflect.DeepEqual(answer, input.(call).Seen), next
		},
	}
	var operations []porcupine.Operation
	for _, c := range stretch {
		operations = append(operations, porcupine.Operation{Input: c, Call: c.Call, Return: c.Return})
	}
	return porcupine.CheckOperationsTimeout(model, operations, patience)
}

// runCalls judges each stretch, and then each without its calls of one function, as if those had
// taken effect unasked. Most of the latter must be rejected.
func runCalls(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	decoder, calls := json.NewDecoder(file), 0
	planted, rejected := map[string]int{}, map[string]int{}
	writers := []string{"transfer", "rewire", "splice", "unlink"}
	for line := 1; ; line++ {
		var stretch []call
		if err := decoder.Decode(&stretch); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return fmt.Errorf("%s, line %d: %w", path, line, err)
		}
		if verdict := judgeStretch(stretch); verdict != porcupine.Ok {
			return fmt.Errorf("%s, line %d: the verdict on the stretch is %v", path, line, verdict)
		}
		calls += len(stretch) - 1
		for _, function := range writers {
			var doctored []call
			for _, c := range stretch {
				if c.Function != function {
					doctored = append(doctored, c)
				}
			}
			if len(doctored) < len(stretch) && planted[function] < plantings {
				planted[function]++
				if judgeStretch(doctored) == porcupine.Illegal {
					rejected[function]++
				}
			}
		}
	}
	fmt.Printf("strictly serializable: %d calls of the bank and the ring\n", calls)
	for _, function := range writers {
		fmt.Printf("doctored so that each %s goes unrecorded: rejected %d of %d\n", function, rejected[function], planted[function])
		if 2*rejected[function] <= planted[function] {
			return fmt.Errorf("the judge does not notice a missing %s", function)
		}
	}
	return nil
}
