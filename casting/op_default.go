//go:build !cuda

package casting

import G "gorgonia.org/gorgonia"

const onStockGPU = false

func backpropagate(cost, seed *G.Node, params G.Nodes) (G.Nodes, error) {
	return G.Backpropagate(G.Nodes{cost}, G.Nodes{seed}, params)
}
