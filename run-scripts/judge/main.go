// Command judge checks with porcupine that a history of Splinter is strictly serializable.
//
//	judge HISTORY
//	judge -calls HISTORY
//
// It then doctors the history in several ways, to show that it would have noticed. A group of keys
// that it rejects is drawn in HISTORY.html.
package main

import (
	"flag"
	"fmt"
	"os"

	"github.com/anishathalye/porcupine"
)

// A doctored operation can be hidden by a concurrent write, so each fault is planted this often,
// in different groups, and over a quarter must be noticed.
const plantings = 20

func main() {
	isOfCalls := flag.Bool("calls", false, "the history is of the bank and the ring")
	flag.Parse()
	if flag.NArg() != 1 {
		fmt.Fprintln(os.Stderr, "usage: judge [-calls] HISTORY")
		os.Exit(2)
	}
	check := run
	if *isOfCalls {
		check = runCalls
	}
	if err := check(flag.Arg(0)); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func run(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	history, err := readHistory(file)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	parts := groups(history)
	for _, group := range parts {
		switch judge(group) {
		case porcupine.Illegal:
			return reject(group, path+".html")
		case porcupine.Unknown:
			return fmt.Errorf("no verdict on group %d within %v", group[0].Group, patience)
		}
	}
	fmt.Printf("strictly serializable: %d operations in %d groups of keys\n", len(history), len(parts))
	if err := checkVariety(history); err != nil {
		return err
	}
	return checkDoctored(parts)
}

func reject(group []operation, drawing string) error {
	_, info := porcupine.CheckOperationsVerbose(model, timeline(group), patience)
	if err := porcupine.VisualizePath(model, info, drawing); err != nil {
		drawing = fmt.Sprintf("no drawing (%v)", err)
	}
	return fmt.Errorf("group %d is not strictly serializable; see %s", group[0].Group, drawing)
}

// checkVariety refuses a history that proves little, because something never happened in it.
func checkVariety(history []operation) error {
	counts := map[string]int{}
	for _, op := range history {
		counts[op.Ending]++
		counts[op.Place]++
		if op.Ending == endedOK {
			counts[op.Kind]++
			counts[op.Kind+" "+op.Place]++
		}
	}
	fmt.Printf("  endings: %d ok, %d refused, %d failed, %d unknown\n",
		counts[endedOK], counts[endedRefused], counts[endedFailed], counts[endedUnknown])
	fmt.Printf("  calls: %d on the server, %d on the client, %d pushed back\n",
		counts["Server"], counts["Client"], counts["PushedBack"])
	wanted := []string{endedRefused, endedUnknown}
	for _, place := range []string{"Server", "Client", "PushedBack"} {
		wanted = append(wanted, "add "+place, "take "+place)
	}
	for kind := range effects {
		wanted = append(wanted, kind)
	}
	for _, name := range wanted {
		if counts[name] == 0 {
			return fmt.Errorf("the history has no case of %q", name)
		}
	}
	return nil
}

func checkDoctored(parts [][]operation) error {
	for _, doctoring := range doctorings {
		planted, rejected := 0, 0
		for _, group := range parts {
			var doctored []operation
			for index := 0; doctored == nil && index < len(group); index++ {
				doctored = doctoring.apply(group, index)
			}
			if doctored == nil || planted == plantings {
				continue
			}
			planted++
			if judgeWithin(doctored, doctoredPatience) == porcupine.Illegal {
				rejected++
			}
		}
		fmt.Printf("doctored so that %s: rejected %d of %d\n", doctoring.fault, rejected, planted)
		if 4*rejected <= planted {
			return fmt.Errorf("the judge does not notice that %s", doctoring.fault)
		}
	}
	return nil
}
