package main

import (
	"errors"
	"fmt"
	"maps"
	"slices"
)

// judge returns the count and the exceptions that held, and an error for each surprise.
func judge(outcomes []outcome, listed map[string]exception) (report string, err error) {
	var surprises []error
	if len(outcomes) == 0 {
		surprises = append(surprises, errors.New("no test made our machine"))
	}
	passed, unseen := 0, maps.Clone(listed)
	for _, o := range outcomes {
		e, isListed := listed[o.name]
		delete(unseen, o.name)
		if o.passed {
			passed++
		}
		switch {
		case o.passed && isListed:
			surprises = append(surprises, fmt.Errorf("%s passes, but is listed as an exception", o.name))
		case o.passed:
		case !isListed:
			surprises = append(surprises, fmt.Errorf("%s fails, and %s on stock:\n%s", o.name, verb(o.stockPassed), o.output))
		case e.stockFails == o.stockPassed:
			surprises = append(surprises, fmt.Errorf("%s %s on stock, which is not what its exception says", o.name, verb(o.stockPassed)))
		default:
			report += fmt.Sprintf("- %s: %s\n", o.name, e.reason)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(unseen)) {
		surprises = append(surprises, fmt.Errorf("%s is listed as an exception, but did not make our machine", name))
	}
	return fmt.Sprintf("%d of %d pass\n%s", passed, len(outcomes), report), errors.Join(surprises...)
}

func verb(passed bool) string {
	if passed {
		return "passes"
	}
	return "fails"
}
