package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestJudge(t *testing.T) {
	listed := map[string]exception{"Listed": {reason: "Why."}}
	good, excepted := outcome{name: "Good", passed: true}, outcome{name: "Listed", stockPassed: true}

	report, err := judge([]outcome{good, excepted}, listed)
	assert.NoError(t, err)
	assert.Equal(t, "1 of 2 pass\n- Listed: Why.\n", report)

	for want, outcomes := range map[string][]outcome{
		"no test made our machine":                           nil,
		"New fails, and passes on stock":                     {excepted, {name: "New", stockPassed: true}},
		"New fails, and fails on stock":                      {excepted, {name: "New"}},
		"Listed passes, but is listed":                       {{name: "Listed", passed: true}},
		"Listed fails on stock, which is not":                {{name: "Listed"}},
		"Listed is listed as an exception, but did not make": {good},
	} {
		_, err := judge(outcomes, listed)
		assert.ErrorContains(t, err, want)
	}
}
