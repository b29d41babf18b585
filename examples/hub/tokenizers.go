package hub

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"unicode"

	"github.com/gomlx/go-huggingface/tokenizers/api"
	"github.com/gomlx/go-huggingface/tokenizers/hftokenizer"
	"github.com/pkoukk/tiktoken-go"
)

// WordPiece returns the tokenizer of a model of BERT's family. It adds [CLS] and [SEP].
func WordPiece(folder string) (func(text string) []int, error) {
	t, err := hftokenizer.NewFromFile(nil, filepath.Join(folder, "tokenizer.json"))
	if err != nil {
		return nil, err
	}
	encode := func(text string) []int { return t.Encode(strings.Map(clean, text)) }
	return encode, t.With(api.EncodeOptions{AddSpecialTokens: true})
}

// clean does what BERT's normaliser does first, of which package hftokenizer leaves out a part, such as soft hyphens.
func clean(r rune) rune {
	switch {
	case r == '\t' || r == '\n' || r == '\r' || unicode.Is(unicode.Z, r):
		return ' '
	case r == unicode.ReplacementChar || unicode.In(r, unicode.Cc, unicode.Cf, unicode.Co):
		return -1
	}
	return r
}

// BPE is the tokenizer of a model of GPT-2's family.
type BPE struct{ codec *tiktoken.Tiktoken }

// gpt2Words is how GPT-2 cuts a text before it merges bytes. Package hftokenizer cuts only at spaces, and so gives other tokens.
const gpt2Words = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`

// ReadBPE reads the one in a model's folder.
func ReadBPE(folder string) (*BPE, error) {
	var file struct {
		Added []struct {
			ID      int
			Content string
		} `json:"added_tokens"`
		Model struct{ Vocab map[string]int }
	}
	path := filepath.Join(folder, "tokenizer.json")
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(text, &file); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	ranks, special, names := map[string]int{}, map[string]int{}, map[string]any{}
	for _, token := range file.Added {
		special[token.Content], names[token.Content] = token.ID, true
		delete(file.Model.Vocab, token.Content)
	}
	bytes := bytesByLetter()
	for spelt, id := range file.Model.Vocab {
		var token []byte
		for _, letter := range spelt {
			token = append(token, bytes[letter])
		}
		ranks[string(token)] = id
	}
	core, err := tiktoken.NewCoreBPE(ranks, special, gpt2Words)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return &BPE{tiktoken.NewTiktoken(core, nil, names)}, nil
}

// bytesByLetter undoes the spelling of a vocabulary, in which bytes that cannot be printed have the letters from 256 on.
func bytesByLetter() map[rune]byte {
	bytes, spare := map[rune]byte{}, rune(256)
	for b := range rune(256) {
		if b <= ' ' || 0x7f <= b && b <= 0xa0 || b == 0xad {
			bytes[spare] = byte(b)
			spare++
		} else {
			bytes[b] = byte(b)
		}
	}
	return bytes
}

// Encode returns the tokens of a text.
func (b *BPE) Encode(text string) []int { return b.codec.Encode(text, []string{"all"}, nil) }

// Decode returns their bytes. One token may hold only part of a letter.
func (b *BPE) Decode(ids ...int) string { return b.codec.Decode(ids) }
