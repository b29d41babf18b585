package simd

import (
	"encoding/binary"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var (
	handMade     = regexp.MustCompile(`(?m)^\t((?:BYTE|WORD) .*) // (.*)$`)
	encoded      = regexp.MustCompile(`(BYTE|WORD) \$0x([0-9a-f]+)`)
	disassembled = regexp.MustCompile(`(?m)^ *[0-9a-f]+:\t(.*)$`)
)

func TestADisassemblerReadsTheTileInstructionsAsNamed(t *testing.T) {
	for file, command := range map[string][]string{
		"tiles_amd64.s": {"x86_64-linux-gnu-objdump", "-m", "i386:x86-64", "-M", "intel"}, "tiles_arm64.s": {"aarch64-linux-gnu-objdump", "-m", "aarch64"},
	} {
		t.Run(file, func(t *testing.T) {
			if _, err := exec.LookPath(command[0]); err != nil {
				t.Skip(err)
			}
			source, err := os.ReadFile(file)
			require.NoError(t, err)
			var code []byte
			var want, got []string
			for _, line := range handMade.FindAllStringSubmatch(string(source), -1) {
				want = append(want, line[2])
				for _, part := range encoded.FindAllStringSubmatch(line[1], -1) {
					number, err := strconv.ParseUint(part[2], 16, 32)
					require.NoError(t, err)
					code = append(code, binary.LittleEndian.AppendUint32(nil, uint32(number))[:len(part[2])/2]...)
				}
			}
			path := filepath.Join(t.TempDir(), "code")
			require.NoError(t, os.WriteFile(path, code, 0o600))
			text, err := exec.Command(command[0], append(command[1:], "-D", "-b", "binary", "--no-show-raw-insn", path)...).Output()
			require.NoError(t, err)
			for _, line := range disassembled.FindAllStringSubmatch(string(text), -1) {
				got = append(got, strings.Join(strings.Fields(line[1]), " "))
			}
			require.NotEmpty(t, want)
			require.Equal(t, want, got)
		})
	}
}

func TestTheAMXLoopLoadsOneTileForEachProduct(t *testing.T) {
	source, err := os.ReadFile("tiles_amd64.s")
	require.NoError(t, err)
	loop := regexp.MustCompile(`(?s)tile2x2AMX.*?\nloop:(.*?)JGE loop`).FindStringSubmatch(string(source))[1]
	require.Equal(t, 4, strings.Count(loop, "tdpbf16ps"))
	require.Equal(t, 4, strings.Count(loop, "tileloadd"))
}
