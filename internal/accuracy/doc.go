// Package accuracy holds tests that compare the errors of small models with those of PyTorch's
// autocast, each against float64. tools/record_autocast.py records PyTorch's side.
package accuracy
