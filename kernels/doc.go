// Package kernels holds the arithmetic, one subfolder for each back end. None of it knows gorgonia,
// and programs reach it through packages ampgorgonia, optim and dtypes.
package kernels
