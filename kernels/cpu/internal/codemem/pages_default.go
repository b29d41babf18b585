//go:build !unix && !(windows && amd64)

package codemem

import "errors"

type pages struct{}

func mapCode([]byte) (pages, error) { return pages{}, errors.ErrUnsupported }

func (pages) address() uintptr { return 0 }

func (pages) unmap() {}
