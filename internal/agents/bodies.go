package agents

import (
	"cmp"
	"fmt"
	"math/rand/v2"
)

// Advance takes a step without a provider, by making up the model's reply. Its signatures are random, as
// those in a recording are.
func (a *Agent) Advance() {
	random := rand.New(rand.NewPCG(^a.Seed, uint64(a.steps)))
	a.accept(Reply{
		Reasoning:   prose(random, min(400, cmp.Or(a.ResultBytes, 3000)/3)),
		Signature:   fmt.Sprintf("%016x%016x", random.Uint64(), random.Uint64()),
		reasoningID: fmt.Sprintf("rs_%016x", random.Uint64()),
		Calls: []Call{{
			ID: fmt.Sprintf("call_%016x", random.Uint64()), Name: "read_file", Arguments: `{"path":"src/` + identifier(random) + `.go"}`,
		}},
	})
}

// Bodies returns the path and the successive requests of one conversation, up to the first that has at least
// size bytes. Sizes that config leaves at zero are scaled so that even 4 KB takes several turns.
func Bodies(config Config, size int) (path string, bodies [][]byte) {
	config.Tools = cmp.Or(config.Tools, min(1+size/8000, 20))
	config.SystemBytes = cmp.Or(config.SystemBytes, min(1+size/6, 16000))
	config.ResultBytes = cmp.Or(config.ResultBytes, min(1+size/24, 6000))
	for agent := New(config); ; agent.Advance() {
		body := agent.Body()
		if bodies = append(bodies, body); len(body) >= size {
			return agent.Path(), bodies
		}
	}
}
