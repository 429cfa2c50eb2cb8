// Package clients runs real coding agents through Envoy and the mesh to the simulator.
// Its tests have the build tag clients: run scripts/test-clients.sh.
package clients
