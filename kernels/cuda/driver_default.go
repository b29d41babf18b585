//go:build !linux

package cuda

import "errors"

func openLibrary() (*library, error) { return nil, errors.New("cuda: only Linux is supported") }
