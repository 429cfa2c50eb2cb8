// Package prefixmesh sits between LLM agents and their providers. It keeps the prefixes of their
// conversations still, gets them cached, and records cached tokens as OpenTelemetry spans.
//
// Make one [Engine] for the process, and put its [Engine.Transport] under an SDK's HTTP client, or
// its [Engine.Middleware] in front of a gateway's handler. Package extproc serves it to Envoy, and
// the prefixmesh command does that and runs a reverse proxy.
//
// With no policy the engine adds cache hints and changes nothing that the model reads. A policy
// that shapes text needs a store that outlives the process; see the packages below guard.
package prefixmesh
