// Package llama tests the mesh in front of a real llama-server, whose prompt cache nobody here wrote.
// Its tests have the build tag engine: run scripts/test-engine.sh.
package llama
