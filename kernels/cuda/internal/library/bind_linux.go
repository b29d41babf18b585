package library

import (
	"fmt"
	"reflect"

	"github.com/ebitengine/purego"
)

// Bind loads a library for good, and fills each field of a struct with the function that its tag "symbol" names.
func Bind(functions any, file string) error {
	opened, err := purego.Dlopen(file, purego.RTLD_LAZY)
	if err != nil {
		return err
	}
	table := reflect.ValueOf(functions).Elem()
	for i := range table.NumField() {
		symbol, err := purego.Dlsym(opened, table.Type().Field(i).Tag.Get("symbol"))
		if err != nil {
			return fmt.Errorf("%s is too old: %w", file, err)
		}
		purego.RegisterFunc(table.Field(i).Addr().Interface(), symbol)
	}
	return nil
}
