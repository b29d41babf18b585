// Package text holds the examples' text, and reads the user's own.
package text

import (
	_ "embed"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Opticks is Isaac Newton's, of 1730, which is in the public domain.
//
//go:embed opticks.txt
var Opticks string

// Read returns a file in UTF-8, or in UTF-16 with its byte-order mark. Its lines then end in "\n".
func Read(path string) (string, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	if data, _, err = transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data); err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return strings.ReplaceAll(string(data), "\r\n", "\n"), nil
}

// Lines returns those of a file that are not blank.
func Lines(path string) ([]string, error) {
	all, err := Read(path)
	if err != nil {
		return nil, err
	}
	lines := slices.DeleteFunc(strings.Split(all, "\n"), func(line string) bool { return strings.TrimSpace(line) == "" })
	if len(lines) == 0 {
		return nil, fmt.Errorf("%s has no text", path)
	}
	return lines, nil
}

// Paragraphs returns those of a text that has blank lines between them, each in one line.
func Paragraphs(text string) (all []string) {
	for paragraph := range strings.SplitSeq(text, "\n\n") {
		if words := strings.Fields(paragraph); len(words) > 0 {
			all = append(all, strings.Join(words, " "))
		}
	}
	return all
}
