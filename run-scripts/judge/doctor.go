package main

// A doctoring makes a true history look as it would if the store had a certain fault. It changes
// the operation at index, or returns nil if that one does not lend itself.
type doctoring struct {
	fault string
	apply func(group []operation, index int) []operation
}

var doctorings = []doctoring{
	{"an acknowledged write is lost", func(group []operation, index int) []operation {
		// A put that returned just before a read began, and that the read does not show.
		op := group[index]
		if op.Kind != "get" || op.Ending != endedOK {
			return nil
		}
		op.Kind, op.Seen, op.Amount = "put", nil, op.Seen[0]+1
		op.CallNs, op.ReturnNs = op.CallNs-2, op.CallNs-1
		return append(append([]operation(nil), group...), op)
	}},
	{"a call is applied twice", func(group []operation, index int) []operation {
		// Later operations saw twice what the call asked for.
		if group[index].Amount%2 != 0 {
			return nil
		}
		return changeCall(group, index, func(op *operation) { op.Amount /= 2 })
	}},
	{"a call that failed takes effect", func(group []operation, index int) []operation {
		return changeCall(group, index, func(op *operation) { op.Ending = endedFailed })
	}},
	{"a read is stale", func(group []operation, index int) []operation {
		// The same answer, given after everything else.
		op := group[index]
		if op.Kind != "multiget" || op.Ending != endedOK {
			return nil
		}
		for _, other := range group {
			if other.ReturnNs >= op.CallNs {
				op.CallNs, op.ReturnNs = other.ReturnNs+1, other.ReturnNs+2
			}
		}
		return append(append([]operation(nil), group...), op)
	}},
	{"a range misses a row", func(group []operation, index int) []operation {
		if group[index].Kind != "range" || len(group[index].Seen) == 0 {
			return nil
		}
		doctored := append([]operation(nil), group...)
		doctored[index].Seen = group[index].Seen[2:]
		return doctored
	}},
}

// changeCall changes a copy of an "add" that ended well.
func changeCall(group []operation, index int, change func(*operation)) []operation {
	if group[index].Kind != "add" || group[index].Ending != endedOK {
		return nil
	}
	doctored := append([]operation(nil), group...)
	change(&doctored[index])
	return doctored
}
