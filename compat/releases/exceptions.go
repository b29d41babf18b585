package main

// An exception says why one of gorgonia's own tests fails on our machine.
type exception struct {
	reason     string
	stockFails bool // the test fails on the stock machine too
}

var exceptions = map[string]exception{
	"TestBasicArithmetic":              {reason: "It wants results to carry gorgonia's StandardEngine, and ours carry tensor.StdEng."},
	"TestBasicEngine":                  {reason: "It wants results to carry gorgonia's StandardEngine, and ours carry tensor.StdEng."},
	"TestBatchNormAll":                 {reason: "It expects stock's rounding errors in the scale's gradient, which Adam magnifies where that is truly 0."},
	"TestBatchNormStacked":             {reason: "It expects the step that Adam takes from stock's rounding error in a gradient that is truly 0."},
	"TestByIndicesOpFull":              {reason: "It takes row 5 of 4 rows, for which stock silently gives row 0 and we give an error."},
	"TestDropoutAll":                   {reason: "It expects stock's wrong gradient of dropout, and a mask from a private generator that we do not call."},
	"TestUse":                          {reason: "It wants the BLAS given to G.Use to be called, and we run our own kernels."},
	"Test_tapeMachinePointerWatchFail": {reason: "It expects an error from WithPointerWatch, which watches a tape that we do not have."},
	"Test_tapeMachine_Reset":           {reason: "It compares private fields of the stock machine."},
}
