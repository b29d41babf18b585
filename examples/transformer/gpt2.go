package transformer

import (
	"cmp"
	"fmt"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/casting"
)

// GPT2Prefix is that of the weights in a file which has the language model's head.
const GPT2Prefix = "transformer."

// GPT2 is the settings of a model of that family.
type GPT2 struct {
	Words     int     `json:"vocab_size"`
	Positions int     `json:"n_positions"`
	Width     int     `json:"n_embd"`
	Hidden    int     `json:"n_inner"`
	Heads     int     `json:"n_head"`
	Blocks    int     `json:"n_layer"`
	Epsilon   float64 `json:"layer_norm_epsilon"`
	EndOfText int     `json:"eos_token_id"`
}

// ReadGPT2 reads those in a model's folder.
func ReadGPT2(folder string) (GPT2, error) {
	config := struct {
		GPT2
		Type          string `json:"model_type"`
		Activation    string `json:"activation_function"`
		Tied          bool   `json:"tie_word_embeddings"`
		Scaled        bool   `json:"scale_attn_weights"`
		ScaledByBlock bool   `json:"scale_attn_by_inverse_layer_idx"`
	}{Activation: "gelu_new", Tied: true, Scaled: true}
	if err := readConfig(folder, &config); err != nil {
		return GPT2{}, err
	}
	c := config.GPT2
	if config.Type != "gpt2" || config.Activation != "gelu_new" || !config.Tied || !config.Scaled || config.ScaledByBlock ||
		min(c.Words, c.Positions, c.Width, c.Heads, c.Blocks) < 1 || c.Width%c.Heads != 0 {
		return c, fmt.Errorf("%s is no model of GPT-2's family with its usual layers; its type is %q", folder, config.Type)
	}
	return c, nil
}

// Decoder is GPT-2 in a graph.
type Decoder struct {
	// IDs is (sequences, tokens), and Features has a row for each token.
	IDs, Features *G.Node
	// Caches makes a state of each block's keys and values.
	Caches []casting.Option
	words  *G.Node
}

// Build adds the model to a net. Unless past is 0, each block has caches of so many earlier tokens.
func (c GPT2) Build(n *Net, sequences, past, tokens int) *Decoder {
	d := &Decoder{IDs: n.Input("ids", G.Int, sequences, tokens), words: n.Weight("wte.weight", c.Words, c.Width)}
	cached := func(name string, x *G.Node) *G.Node {
		if past == 0 {
			return x
		}
		cache := n.Input(name, G.Float32, sequences, c.Heads, past, c.Width/c.Heads)
		all := G.Must(G.Concat(2, cache, x))
		d.Caches = append(d.Caches, casting.WithState(cache, all))
		return all
	}
	x, mask := Embed(d.IDs, d.words, n.Weight("wpe.weight", c.Positions, c.Width), past), n.CausalMask(past, tokens)
	for i := range c.Blocks {
		block := fmt.Sprint("h.", i, ".")
		joined := n.Dense(block+"attn.c_attn", n.LayerNorm(block+"ln_1", x, c.Epsilon), 3*c.Width)
		// Gorgonia takes two slices for one if their bounds differ by multiples of 256, so the parts get an axis.
		part := func(i int) *G.Node {
			picked := G.Must(G.Slice(Reshape(joined, sequences*tokens, 3, c.Width), nil, G.S(i)))
			return Heads(Reshape(picked, sequences*tokens, c.Width), sequences, c.Heads)
		}
		mixed := Attend(part(0), cached(block+"keys", part(1)), cached(block+"values", part(2)), mask)
		x = G.Must(G.Add(x, n.Dense(block+"attn.c_proj", mixed, c.Width)))
		hidden := TanhGELU(n.Dense(block+"mlp.c_fc", n.LayerNorm(block+"ln_2", x, c.Epsilon), cmp.Or(c.Hidden, 4*c.Width)))
		x = G.Must(G.Add(x, n.Dense(block+"mlp.c_proj", hidden, c.Width)))
	}
	d.Features = n.LayerNorm("ln_f", x, c.Epsilon)
	return d
}

// Logits returns a row for each token, with the scores of the word after it.
func (d *Decoder) Logits() *G.Node { return d.score(d.Features) }

// LastLogits returns that row for the last token of each sequence.
func (d *Decoder) LastLogits() *G.Node {
	sequences, tokens, width := d.IDs.Shape()[0], d.IDs.Shape()[1], d.Features.Shape()[1]
	last := G.Must(G.Slice(Reshape(d.Features, sequences, tokens, width), nil, G.S(tokens-1)))
	return d.score(Reshape(last, sequences, width))
}

func (d *Decoder) score(features *G.Node) *G.Node {
	return G.Must(G.Mul(features, G.Must(G.Transpose(d.words))))
}
