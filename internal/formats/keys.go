package formats

import (
	"encoding/binary"
	"fmt"
	"math"
	"strconv"
	"strings"
)

// keyText writes a key much as Python's str does.
func keyText(key any, isInner bool) string {
	switch key := key.(type) {
	case nil:
		return "None"
	case bool:
		return map[bool]string{true: "True", false: "False"}[key]
	case string:
		if isInner {
			return fmt.Sprintf("'%.200s'", key)
		}
		return key
	case int:
		return strconv.Itoa(key)
	case float64:
		return floatText(key, 64)
	case tuple:
		if isInner || len(key) > maxNesting {
			return "(...)"
		}
		parts := make([]string, len(key))
		for i, part := range key {
			parts[i] = keyText(part, true)
		}
		return "(" + strings.Join(parts, ", ") + ")"
	case *object:
		return objectText(key)
	}
	return "?"
}

func floatText(x float64, bits int) string {
	if x == math.Trunc(x) && math.Abs(x) < 1e16 {
		return strconv.FormatFloat(x, 'f', 1, bits)
	}
	return strconv.FormatFloat(x, 'g', -1, bits)
}

// objectText knows numpy's scalars, bytes, and what is made from one plain value, as an enum is.
func objectText(o *object) string {
	if dtype := at[*object](o.args, 0); dtype != nil && strings.HasSuffix(string(o.class), "multiarray.scalar") {
		return numpyText(at[string](dtype.args, 0), bytesOf(at[any](o.args, 1)))
	}
	switch first := at[any](o.args, 0).(type) {
	case string, int, float64:
		return keyText(first, false)
	}
	return string(o.class)
}

// bytesOf also takes the call by which protocol 2 makes bytes from text.
func bytesOf(value any) (data []byte) {
	const mostBytes = 1 << 10
	if text, isText := value.(string); isText {
		return []byte(text[:min(len(text), mostBytes)])
	} else if o, isObject := value.(*object); isObject {
		for _, r := range fmt.Sprintf("%.*s", mostBytes, at[string](o.args, 0)) {
			data = append(data, byte(r))
		}
	}
	return data
}

func numpyText(descr string, data []byte) string {
	var padded [8]byte
	copy(padded[:], data)
	switch bits := binary.LittleEndian.Uint64(padded[:]); {
	case descr == "f8":
		return floatText(math.Float64frombits(bits), 64)
	case descr == "f4":
		return floatText(float64(math.Float32frombits(uint32(bits))), 32)
	case descr == "b1":
		return keyText(bits != 0, false)
	case strings.HasPrefix(descr, "i"):
		return fmt.Sprint(signed(data))
	case strings.HasPrefix(descr, "U"):
		var text []rune
		for ; len(data) >= 4; data = data[4:] {
			text = append(text, rune(binary.LittleEndian.Uint32(data)))
		}
		return string(text)
	default:
		return fmt.Sprint(bits)
	}
}
