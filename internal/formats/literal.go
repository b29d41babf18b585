package formats

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// tuple is Python's. A list is a []any, and a dict a map[string]any.
type tuple []any

var (
	pythonSpace = regexp.MustCompile(`^(?:[ \t\r\n\f]|\\\r?\n|#.*)*`)
	// Python 2 wrote an L after long integers.
	pythonInt  = regexp.MustCompile(`^((?:0[xX][\da-fA-F_]+|0[oObB][\d_]+|[1-9][\d_]*|0[0_]*))(?: *L)?\b`)
	pythonText = regexp.MustCompile(`(?s)^([uUrR]?)(?:'''((?:\\.|[^\\])*?)'''|"""((?:\\.|[^\\])*?)"""|'((?:\\.|[^\\'\n])*)'|"((?:\\.|[^\\"\n])*)")`)
)

// literal is what is left to parse.
type literal struct{ rest string }

// parseLiteral reads strings, integers, booleans, and tuples, lists and dicts of those, as Python does.
func parseLiteral(text string) (any, error) {
	p := &literal{text}
	value, err := p.value(0)
	// Some writers pad with zero bytes.
	if p.skipSpace(); err == nil && strings.Trim(p.rest, "\x00 \n") != "" {
		err = p.unexpected()
	}
	return value, err
}

func (p *literal) unexpected() error { return fmt.Errorf("%.20q was not expected", p.rest) }

func (p *literal) skipSpace() { p.rest = p.rest[len(pythonSpace.FindString(p.rest)):] }

func (p *literal) takes(token string) (found bool) {
	p.skipSpace()
	p.rest, found = strings.CutPrefix(p.rest, token)
	return found
}

func (p *literal) match(pattern *regexp.Regexp) []string {
	p.skipSpace()
	groups := pattern.FindStringSubmatch(p.rest)
	if groups != nil {
		p.rest = p.rest[len(groups[0]):]
	}
	return groups
}

func (p *literal) value(depth int) (any, error) {
	switch {
	case depth > maxNesting:
		return nil, errTooDeep
	case p.takes("True"):
		return true, nil
	case p.takes("False"):
		return false, nil
	case p.takes("None"):
		return nil, nil
	case p.takes("+"):
		return p.signed(1, depth)
	case p.takes("-"):
		return p.signed(-1, depth)
	case p.takes("{"):
		return p.dict(depth)
	case p.takes("["):
		items, _, err := p.list("]", depth)
		return items, err
	case p.takes("("):
		items, hasComma, err := p.list(")", depth)
		if len(items) == 1 && !hasComma {
			return items[0], err
		}
		return tuple(items), err
	}
	if digits := p.match(pythonInt); digits != nil {
		n, err := strconv.ParseInt(digits[1], 0, 0)
		if errors.Is(err, strconv.ErrRange) {
			err = fmt.Errorf("the number %.40s overflows", digits[1])
		}
		return int(n), err
	}
	return p.text()
}

func (p *literal) signed(sign, depth int) (any, error) {
	value, err := p.value(depth + 1)
	n, ok := value.(int)
	if err == nil && !ok {
		err = errors.New("a sign stands before what is no number")
	}
	return sign * n, err
}

// each calls item for what lies between the commas, up to the end.
func (p *literal) each(end string, item func() error) (hasComma bool, err error) {
	for !p.takes(end) {
		if err := item(); err != nil {
			return false, err
		}
		if p.takes(end) {
			break
		}
		if hasComma = true; !p.takes(",") {
			return false, p.unexpected()
		}
	}
	return hasComma, nil
}

func (p *literal) list(end string, depth int) (items []any, hasComma bool, err error) {
	items = []any{}
	hasComma, err = p.each(end, func() error {
		item, err := p.value(depth + 1)
		items = append(items, item)
		return err
	})
	return items, hasComma, err
}

func (p *literal) dict(depth int) (any, error) {
	entries := map[string]any{}
	_, err := p.each("}", func() error {
		key, err := p.value(depth + 1)
		if err != nil {
			return err
		} else if !p.takes(":") {
			return p.unexpected()
		}
		entries[fmt.Sprint(key)], err = p.value(depth + 1)
		return err
	})
	return entries, err
}

// text joins strings that follow each other.
func (p *literal) text() (any, error) {
	var parts []string
	for groups := p.match(pythonText); groups != nil; groups = p.match(pythonText) {
		part := strings.Join(groups[2:], "")
		if !strings.EqualFold(groups[1], "r") {
			part = pythonEscape.ReplaceAllStringFunc(part, unescape)
		}
		parts = append(parts, part)
	}
	if parts == nil {
		return nil, p.unexpected()
	}
	return strings.Join(parts, ""), nil
}

// pythonEscape finds those that can spell a key or a type.
var pythonEscape = regexp.MustCompile(`(?s)\\(?:[0-7]{1,3}|x[[:xdigit:]]{2}|u[[:xdigit:]]{4}|U[[:xdigit:]]{8}|.)`)

func unescape(escape string) string {
	digits, base := escape[1:], 8
	if strings.ContainsAny(digits[:1], "xuU") {
		digits, base = digits[1:], 16
	}
	if code, err := strconv.ParseInt(digits, base, 32); err == nil {
		return string(rune(code))
	}
	return strings.TrimPrefix(escape, "\\\n")
}
