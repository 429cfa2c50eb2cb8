// Package replay is the dry run of a policy. It sends recorded traffic through the real engine to
// the simulator, on the simulator's clock, and compares the bill with that of sending it directly.
// It also prices timing traces, and picks the requests on which to ask a real model whether shaping
// changes what it does.
package replay
