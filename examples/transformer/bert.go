package transformer

import (
	"fmt"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
)

// BERTPrefix is that of the weights in a file which has a head.
const BERTPrefix = "bert."

// BERT is the settings of a model of that family, such as MiniLM.
type BERT struct {
	Words     int     `json:"vocab_size"`
	Positions int     `json:"max_position_embeddings"`
	Segments  int     `json:"type_vocab_size"`
	Width     int     `json:"hidden_size"`
	Hidden    int     `json:"intermediate_size"`
	Heads     int     `json:"num_attention_heads"`
	Blocks    int     `json:"num_hidden_layers"`
	Epsilon   float64 `json:"layer_norm_eps"`
}

// ReadBERT reads those in a model's folder.
func ReadBERT(folder string) (BERT, error) {
	config := struct {
		BERT
		Type       string `json:"model_type"`
		Activation string `json:"hidden_act"`
		Positions  string `json:"position_embedding_type"`
	}{Positions: "absolute"}
	if err := readConfig(folder, &config); err != nil {
		return BERT{}, err
	}
	c := config.BERT
	if config.Type != "bert" || config.Activation != "gelu" || config.Positions != "absolute" ||
		min(c.Words, c.Positions, c.Segments, c.Width, c.Hidden, c.Heads, c.Blocks) < 1 || c.Width%c.Heads != 0 {
		return c, fmt.Errorf("%s is no model of BERT's family with its usual layers; its type is %q", folder, config.Type)
	}
	return c, nil
}

// Encoder is BERT in a graph.
type Encoder struct {
	// IDs and Mask are (sequences, tokens). The mask has 1 for a token and 0 for padding. Features has a row for each.
	IDs, Mask, Features *G.Node
}

// Build adds the model to a net. All tokens are of the first segment.
func (c BERT) Build(n *Net, sequences, tokens int) *Encoder {
	e := &Encoder{IDs: n.Input("ids", G.Int, sequences, tokens), Mask: n.Input("mask", G.Float32, sequences, tokens)}
	words := n.Weight("embeddings.word_embeddings.weight", c.Words, c.Width)
	x := Embed(e.IDs, words, n.Weight("embeddings.position_embeddings.weight", c.Positions, c.Width), 0)
	segment := G.Must(G.Slice(n.Weight("embeddings.token_type_embeddings.weight", c.Segments, c.Width), G.S(0)))
	x = n.LayerNorm("embeddings.LayerNorm", G.Must(G.BroadcastAdd(x, Reshape(segment, 1, c.Width), nil, []byte{0})), c.Epsilon)
	mask := Reshape(G.Must(G.Log(e.Mask)), sequences, 1, 1, tokens)
	for i := range c.Blocks {
		block := fmt.Sprint("encoder.layer.", i, ".")
		project := func(name string) *G.Node {
			return Heads(n.Linear(block+"attention.self."+name, x, c.Width), sequences, c.Heads)
		}
		addAndNorm := func(name string, y *G.Node) *G.Node {
			return n.LayerNorm(block+name+".LayerNorm", G.Must(G.Add(x, n.Linear(block+name+".dense", y, c.Width))), c.Epsilon)
		}
		x = addAndNorm("attention.output", Attend(project("query"), project("key"), project("value"), mask))
		x = addAndNorm("output", GELU(n.Linear(block+"intermediate.dense", x, c.Hidden)))
	}
	e.Features = x
	return e
}

// Embeddings returns a row for each sequence: the mean of its tokens' features, scaled to length 1.
func (e *Encoder) Embeddings() *G.Node {
	sequences, tokens, width := e.IDs.Shape()[0], e.IDs.Shape()[1], e.Features.Shape()[1]
	kept := G.Must(G.BroadcastHadamardProd(Reshape(e.Features, sequences, tokens, width), Reshape(e.Mask, sequences, tokens, 1), nil, []byte{2}))
	sums := Reshape(G.Must(G.Sum(kept, 1)), sequences, width)
	lengths := G.Must(G.Sqrt(G.Must(G.Sum(G.Must(G.Square(sums)), 1))))
	return G.Must(G.BroadcastHadamardDiv(sums, Reshape(lengths, sequences, 1), nil, []byte{1}))
}

// Pad returns the values of an encoder's inputs for sequences of any lengths.
func Pad(sequences [][]int) []G.Value {
	longest := 0
	for _, s := range sequences {
		longest = max(longest, len(s))
	}
	ids, mask := make([]int, len(sequences)*longest), make([]float32, len(sequences)*longest)
	for i, s := range sequences {
		for j, id := range s {
			ids[i*longest+j], mask[i*longest+j] = id, 1
		}
	}
	shape := tensor.WithShape(len(sequences), longest)
	return []G.Value{tensor.New(shape, tensor.WithBacking(ids)), tensor.New(shape, tensor.WithBacking(mask))}
}
